// The report of `analyze`.
import { IS_SHARED_FILE, askOnce, choice, element, problem, stated, tipped } from "./base.js";
import { bar, compact, decimal } from "./numbers.js";
import { rooflineSection } from "./roofline.js";
import { table } from "./table.js";

/** As many as a shared file has reports for. */
const SHARED_KERNELS = 5;
const OPEN_VERDICTS = 4;

function explained(row, formulas) {
  const known = Object.hasOwn(formulas, row.id) && formulas[row.id];
  if (!known) return row.title;
  const tip = () => [
    element("b", {}, `${row.id} ${row.title}`),
    element("p", {}, known.meaning),
    known.formulas.map((it) => element("code", {}, it)),
    known.peak && element("p", {}, "Peak: ", element("code", {}, known.peak)),
  ];
  return element("span", { class: "explained", ...tipped(tip) }, row.title);
}

/** A second workload has the columns `Avg:2`, `Avg:2:pct` and `Avg:2:diff`. */
function valueColumn(key, rows) {
  const [, title, run, change] = key.match(/^(.*?)(?::(\d+)(:pct)?)?$/s);
  const value = (row) => row.values[key];
  if (change) return { title: "change", value, show: (it) => `${it > 0 ? "+" : ""}${it.toFixed(1)}%` };
  const isText = rows.some((row) => typeof value(row) === "string");
  const show = (it) => (typeof it === "number" ? decimal(it) : it);
  return {
    title: run ? `${title} (${run})` : title,
    value,
    show,
    kind: key === "Kernel_Name" ? "name" : isText ? "words" : undefined,
  };
}

function metricColumns(rows, formulas) {
  if (rows[0].title === null) return [];
  return [{ title: "metric", value: (row) => row.title, show: (_, row) => explained(row, formulas), kind: "name" }];
}

function metricTable({ id, title, rows }, formulas) {
  const values = Object.keys(rows[0].values)
    .filter((key) => !key.endsWith(":diff"))
    .map((key) => valueColumn(key, rows));
  const unit = rows.some((row) => row.unit) ? [{ title: "unit", value: (row) => row.unit, kind: "words" }] : [];
  const number = { title: "id", value: (row) => rows.indexOf(row), show: (_, row) => row.id };
  return [
    element("h3", {}, `${id} ${title}`),
    table(id, [number, ...metricColumns(rows, formulas), ...values, ...unit], rows, rows[0].title === null ? 10 : 100),
  ];
}

function speedOfLight({ id, title, rows }, formulas, runs) {
  const ofPeak = (row, run) => {
    const key = "Pct of Peak" in row.values ? "Pct of Peak" : /^Pct/.test(row.unit) ? "Avg" : "";
    return row.values[run ? `${key}:${run + 1}` : key] ?? null;
  };
  const shown = rows.filter((row) => runs.some((_, run) => typeof ofPeak(row, run) === "number"));
  if (shown.length === 0) return null;
  const figures = runs.map((_, run) => ({
    title: runs.length > 1 ? `of peak (${run + 1})` : "of peak",
    value: (row) => ofPeak(row, run),
    show: (it) => `${decimal(it)}%`,
  }));
  const show = (_, row) => runs.map((_, run) => bar(ofPeak(row, run) / 100, run ? "wide second" : "wide"));
  const columns = [...metricColumns(rows, formulas), { title: "", value: () => 0, show }, ...figures];
  return element("div", {}, element("h3", {}, title), table(`bars-${id}`, columns, shown));
}

function verdictCard({ kernel, name, title, figures, advice, unchecked, share }) {
  const words = figures.map((it) => `${it.title} ${compact(it.value)}${it.unit === "%" ? "" : " "}${it.unit}`.trim());
  return element(
    "div",
    { class: "card verdict" },
    element("div", { class: "name", title: name }, `${kernel}. ${name}`),
    element(
      "p",
      {},
      element("b", {}, title),
      share != null && element("span", { class: "faint" }, ` · ${share.toFixed(1)}% of kernel time`),
    ),
    element("p", {}, words.join(" · ")),
    element(
      "p",
      { class: "faint" },
      advice,
      unchecked.length > 0 && ` Not checked, for lack of counters: ${unchecked.join("; ")}.`,
    ),
  );
}

function memoryChart({ tiers, key }, title) {
  const part = ({ columns, lines }) =>
    element(
      "div",
      { style: { gridColumn: `${columns.start + 1} / ${columns.end + 1}` } },
      lines.map((it) => element("div", {}, it)),
    );
  const tier = (parts, at) => element("div", { class: at % 2 ? "tier arrows" : "tier boxes" }, parts.map(part));
  return element("section", {}, element("h2", {}, title), tiers.map(tier), element("p", { class: "faint" }, key));
}

function countersReport({ workloads, tables, chart, roofline, warnings }, formulas) {
  const cards = (verdicts) => element("div", { class: "cards" }, verdicts.map(verdictCard));
  const verdicts = workloads.map((it, run) => [
    element("h2", {}, workloads.length > 1 ? `Verdicts of (${run + 1}) ${it.path}` : "Verdicts"),
    it.verdicts.length > 0
      ? cards(it.verdicts.slice(0, OPEN_VERDICTS))
      : "None: the metrics that they need are missing.",
    it.verdicts.length > OPEN_VERDICTS &&
      element("details", {}, element("summary", {}, "More kernels"), cards(it.verdicts.slice(OPEN_VERDICTS))),
  ]);
  const bars = tables
    .filter((it) => /speed.of.light/i.test(it.title))
    .map((it) => speedOfLight(it, formulas, workloads))
    .filter(Boolean);
  const panel = (title) => {
    const own = tables.filter((it) => it.panel === title);
    return element(
      "details",
      { open: own[0] === tables[0] },
      element("summary", {}, title),
      own.map((it) => metricTable(it, formulas)),
    );
  };
  return [
    warnings.map(problem),
    warnings.some((it) => it.includes(" --")) &&
      element("p", { class: "faint" }, "Those flags are for longpole analyze --gui."),
    verdicts,
    element(
      "div",
      { class: "halves" },
      roofline && rooflineSection(roofline),
      chart && memoryChart(chart, workloads.length > 1 ? "Memory chart of (1)" : "Memory chart"),
    ),
    bars.length > 0 && [
      element("h2", {}, "Speed of light"),
      element("div", { class: "halves" }, bars[0], element("div", {}, bars.slice(1))),
    ],
    element("h2", {}, "All tables"),
    [...new Set(tables.map((it) => it.panel))].map(panel),
  ];
}

export async function counters() {
  const kernel = stated("kernel");
  const ofKernel = askOnce("counters", { kernel }).catch((error) => ({ problem: error.message }));
  const [whole, formulas, report] = await Promise.all([
    askOnce("counters", { kernel: "" }),
    askOnce("formulas"),
    ofKernel,
  ]);
  const top = whole.workloads[0].verdicts.map((it) => it.name);
  const names = new Set(["", ...(IS_SHARED_FILE ? top.slice(0, SHARED_KERNELS) : top), kernel]);
  const label = ({ path, gpu, architecture }, run) => {
    const number = whole.workloads.length > 1 ? `(${run + 1}) ${run ? "" : "baseline: "}` : "";
    return element("span", { class: "faint" }, `${number}${path}, ${[gpu, architecture].filter(Boolean).join(" ")}`);
  };
  const choices = [...names].map((name) => [name, name.slice(0, 120) || "all"]);
  return [
    element("div", { class: "tools" }, choice("Kernel", "kernel", choices, kernel), whole.workloads.map(label)),
    report.problem ? problem(report.problem) : countersReport(report, formulas),
  ];
}
