// A table that sorts by any column.
import { element, link, restate, stated } from "./base.js";
import { bar, classWords, duration, percent } from "./numbers.js";

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: object) => number | string | null} value What it sorts by.
 * @property {(value: any, row: object) => any} [show]
 * @property {"name" | "words"} [kind] Figures have none.
 */

export const keyed = (title, key, show, kind) => ({ title, value: (row) => row[key], show, kind });
export const timeColumn = (title, key) => keyed(title, key, duration);
export const CLASS_COLUMN = keyed("class", "class", classWords, "words");
/** A name in brackets is the path's own, and no span has it. */
const toTimeline = (name) =>
  name.startsWith("(") ? name : link({ view: "timeline", search: name.slice(0, 200), span: "" }, name);
export const NAME_COLUMN = keyed("name", "name", toTimeline, "name");

export function shareColumns(share, title = "share") {
  return [
    { title, value: share, show: percent },
    { title: "", value: share, show: (it) => bar(it) },
  ];
}

export function cell({ value, show = String, kind }, row) {
  const held = value(row);
  const attributes = { class: kind, "data-value": held, title: kind === "name" && held };
  return element("td", attributes, held != null && show(held, row));
}

function compare(a, b) {
  if (a == null || b == null) return (a != null) - (b != null);
  return typeof a === "number" && typeof b === "number" ? a - b : String(a).localeCompare(String(b));
}

/** The order is kept in the address under `id`: a column's number, below zero if it descends. */
export function table(id, columns, rows, mostRows = 50) {
  const [body, key] = [element("tbody"), `sort-${id}`];
  const more = element("button", { onclick: () => ((mostRows += 500), refill()) });
  const heads = columns.map(({ title, kind }, at) => {
    const first = kind ? at + 1 : -at - 1;
    const onclick = () => (restate({ [key]: Number(stated(key)) === first ? -first : first }), refill());
    return element("th", { class: kind, scope: "col" }, title && element("button", { class: "plain", onclick }, title));
  });
  function refill() {
    const order = Number(stated(key));
    const at = Math.abs(order) - 1;
    heads.forEach((head) => head.removeAttribute("aria-sort"));
    heads[at]?.setAttribute("aria-sort", order < 0 ? "descending" : "ascending");
    const byColumn = (a, b) => order * compare(columns[at].value(a), columns[at].value(b));
    const shown = (heads[at] ? rows.toSorted(byColumn) : rows).slice(0, mostRows);
    body.replaceChildren(
      ...shown.map((row) =>
        element(
          "tr",
          {},
          columns.map((it) => cell(it, row)),
        ),
      ),
    );
    more.hidden = rows.length === shown.length;
    more.textContent = `Show more (${rows.length - shown.length} left)`;
  }
  refill();
  const head = element("thead", {}, element("tr", {}, heads));
  return element("div", { class: "table", "data-table": id }, element("table", {}, head, body), more);
}

/** Nothing, if there are no rows. */
export function titledTable(title, id, columns, rows, mostRows) {
  return rows.length > 0 && element("section", {}, element("h2", {}, title), table(id, columns, rows, mostRows));
}
