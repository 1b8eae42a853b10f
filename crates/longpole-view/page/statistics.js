// The tables of `report`.
import { askOnce, element, problem, restate, stated } from "./base.js";
import { count, counted, decimal, duration } from "./numbers.js";
import { NAME_COLUMN, keyed, shareColumns, timeColumn, titledTable } from "./table.js";

const SPREAD = ["mean", "min", "max", "stddev"];

function statisticsTables(report, text) {
  const matching = (rows) => rows.filter((row) => (row.name ?? row.kernel).toLowerCase().includes(text));
  const ofDomain = ({ domain, calls, busy_ns, rows }) => {
    const own = rows.reduce((sum, it) => sum + it.self_ns, 0);
    const totals = [
      keyed("calls", "calls", count),
      timeColumn("total", "total_ns"),
      timeColumn("self", "self_ns"),
      ...shareColumns((it) => it.self_ns / own, "of all self"),
    ];
    const columns = [NAME_COLUMN, ...totals, ...SPREAD.map((it) => timeColumn(it, `${it}_ns`))];
    return titledTable(
      `${domain}: ${counted(calls, "call", "calls")}, busy for ${duration(busy_ns)}`,
      domain,
      columns,
      matching(rows),
      15,
    );
  };
  const sampled = [
    timeColumn("self", "self_ns"),
    timeColumn("inclusive", "inclusive_ns"),
    timeColumn("off CPU", "off_cpu_ns"),
  ];
  const counters = [keyed("kernel", "kernel", String, "name"), keyed("counter", "counter", String, "words")];
  const sums = ["dispatches", "sum", ...SPREAD].map((it) => keyed(it, it, decimal));
  const tables = [
    ...report.domains.map(ofDomain),
    titledTable(
      "Sampled functions",
      "sampled",
      [keyed("name", "name", String, "name"), keyed("samples", "samples", count), ...sampled],
      matching(report.sampled_functions?.rows ?? []),
      15,
    ),
    titledTable("Hardware counters", "counters", [...counters, ...sums], matching(report.counters), 15),
  ].filter(Boolean);
  return tables.length > 0 ? tables : [problem(text ? "No name has that in it." : "There are no spans or samples.")];
}

export async function statistics() {
  const [report, tables] = [await askOnce("report"), element("div")];
  const update = () => tables.replaceChildren(...statisticsTables(report, stated("filter").toLowerCase()));
  const oninput = ({ target }) => (restate({ filter: target.value }), update());
  update();
  const box = element("input", {
    type: "search",
    placeholder: "Filter names",
    "aria-label": "Filter names",
    value: stated("filter"),
    oninput,
  });
  return [box, tables];
}
