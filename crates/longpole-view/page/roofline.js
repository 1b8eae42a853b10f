// The roofline of one data type.
import { choice, drawn, element, stated, tipped } from "./base.js";
import { compact } from "./numbers.js";

const PLOT = { left: 60, right: 620, top: 14, bottom: 400 };
/** More kernels' numbers would hide the points. */
const NUMBERED = 10;
/** By the place of the memory. The shapes differ too. */
const MARKS = [
  ["var(--accent)", "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0 -10 0"],
  ["#e69f00", "M-4.5 -4.5h9v9h-9z"],
  ["#009e73", "M0 -6l6 10h-12z"],
  ["#cc79a7", "M0 -6l6 6l-6 6l-6 -6z"],
];

/** From a power of ten below the values to one above. */
function logAxis(values, start, end) {
  const powers = values.filter((it) => it > 0).map(Math.log10);
  const [low, high] = [Math.floor(Math.min(...powers) - 0.2), Math.ceil(Math.max(...powers) + 0.2)];
  const step = Math.ceil((high - low) / 10);
  return {
    at: (value) => start + ((Math.log10(value) - low) / (high - low)) * (end - start),
    ticks: Array.from({ length: Math.floor((high - low) / step) + 1 }, (_, at) => 10 ** (low + at * step)),
    least: 10 ** low,
  };
}

function rooflinePlot(memories, { pipes, points }) {
  const { left, right, top, bottom } = PLOT;
  const [highest, widest] = [pipes, memories].map((all) => Math.max(...all.map((it) => it.rate)));
  const ridges = memories.map((it) => highest / it.rate);
  const across = logAxis(
    [
      Math.min(...pipes.map((it) => it.rate)) / widest / 100,
      ...ridges,
      ...ridges.map((it) => 3 * it),
      ...points.flatMap((it) => it.intensities),
    ],
    left,
    right,
  );
  const up = logAxis([highest, highest / 100, ...points.map((it) => it.rate)], bottom, top);
  const line = (x1, y1, x2, y2, attributes) => drawn("line", { x1, y1, x2, y2, ...attributes });
  const text = (x, y, anchor, words, more) => drawn("text", { x, y, "text-anchor": anchor, ...more }, words);
  const mark = (at, x, y, more) =>
    drawn("path", {
      d: MARKS[at % 4][1],
      transform: `translate(${x} ${y}) scale(${1.4 - 0.2 * (at % 4)})`,
      style: { fill: MARKS[at % 4][0] },
      ...more,
    });
  const ceiling = (it, unit) => `${it.name}: ${compact(it.rate)} ${unit}${it.measured ? "" : " (stated)"}`;
  const slope = (memory, at) => {
    const first = Math.max(across.least, up.least / memory.rate);
    const style = { stroke: MARKS[at % 4][0], strokeWidth: 2 };
    const [x, y] = [left + at * 146, bottom + 62];
    const label = [mark(at, x, y - 4), text(x + 11, y, "start", ceiling(memory, "GB/s"), { "font-size": 11 })];
    return [
      line(across.at(first), up.at(first * memory.rate), across.at(ridges[at]), up.at(highest), { style }),
      label,
    ];
  };
  const roof = (pipe) => {
    const y = up.at(pipe.rate);
    const x = across.at(pipe.rate / widest);
    // No kernel lies to the left of the slopes.
    return [
      line(x, y, right, y, { class: "roof" }),
      text(x - 10, y + 3, "end", ceiling(pipe, "GOP/s"), { "font-size": 11 }),
    ];
  };
  const marks = ({ kernel, name, rate, intensities }) =>
    intensities.map((intensity, at) => {
      if (!(intensity > 0 && rate > 0)) return null;
      const words = `${compact(rate)} GOP/s, at ${compact(intensity)} operations for each byte of ${memories[at].name}`;
      const tip = tipped(() => [element("b", {}, `${kernel}. ${name}`), element("span", {}, words)]);
      const [x, y] = [across.at(intensity), up.at(rate)];
      return [
        mark(at, x, y, { ...tip, "aria-label": `${name}: ${words}` }),
        at === 0 && kernel < NUMBERED && text(x, y + 20, "middle", String(kernel)),
      ];
    });
  return drawn(
    "svg",
    { viewBox: `0 0 640 ${bottom + 72}`, role: "group", "aria-label": "Roofline" },
    across.ticks.map((it) => [
      line(across.at(it), top, across.at(it), bottom, { class: "grid" }),
      text(across.at(it), bottom + 16, "middle", compact(it)),
    ]),
    up.ticks.map((it) => [
      line(left, up.at(it), right, up.at(it), { class: "grid" }),
      text(left - 6, up.at(it) + 4, "end", compact(it)),
    ]),
    text((left + right) / 2, bottom + 36, "middle", "operations for each byte"),
    text(-(top + bottom) / 2, 12, "middle", "GOP/s", { transform: "rotate(-90)" }),
    [memories.map(slope), pipes.map(roof), points.map(marks)],
  );
}

export function rooflineSection({ memories, data_types }) {
  const types = data_types.filter((it) => it.pipes.length > 0);
  if (types.length === 0 || memories.length === 0) return null;
  const chosen =
    types.find((it) => it.name === stated("type")) ?? types.toSorted((a, b) => b.points.length - a.points.length)[0];
  const chooser = choice(
    "Data type",
    "type",
    types.map((it) => [it.name, it.name]),
    chosen.name,
  );
  return element("section", {}, element("h2", {}, "Roofline"), chooser, rooflinePlot(memories, chosen));
}
