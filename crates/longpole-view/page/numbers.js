// Figures in the words of the command line.
import { element } from "./base.js";

function scaled(amount, step, units) {
  let [value, unit] = [Math.abs(amount), 0];
  for (; value >= 999.5 && unit + 1 < units.length; unit++) value /= step;
  const decimals = unit === 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return `${amount < 0 ? "-" : ""}${value.toFixed(decimals)} ${units[unit]}`;
}

export const duration = (ns) => scaled(ns, 1000, ["ns", "us", "ms", "s"]);
export const bytes = (amount) => scaled(amount, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
export const count = (number) => number.toLocaleString("en-US");
export const counted = (number, one, many) => `${count(number)} ${number === 1 ? one : many}`;
export const percent = (share) => `${(100 * (share || 0)).toFixed(1)}%`;

export function decimal(number) {
  const digits = Number.isInteger(number) ? 0 : 2;
  return number.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

export function compact(number) {
  if (Math.abs(number) >= 1000 && Math.abs(number) < 1e6) return count(Math.round(number));
  return number.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 }).replace("B", "G");
}

const CLASS_WORDS = { cpu: "CPU", gpu: "GPU", io: "I/O", wake_up: "wake-up" };
export const classWords = (name) => CLASS_WORDS[name] ?? name.replace("_", " ");

export function bar(share, kind = "") {
  const width = percent(Math.min(1, Math.max(0, share)));
  return element("span", { class: `bar ${kind}` }, element("i", { style: { width } }));
}

/** A figure in large type. */
export function figure(title, value, format, note) {
  const text = element("b", { "data-value": value }, format(value));
  return element(
    "div",
    { class: "card", "data-figure": title },
    title,
    text,
    element("div", { class: "faint name" }, note),
  );
}
