// The run at a glance.
import { askOnce, element, later, problem } from "./base.js";
import { bytes, count, counted, duration, figure, percent } from "./numbers.js";
import { CLASS_COLUMN, NAME_COLUMN, keyed, shareColumns, timeColumn, titledTable } from "./table.js";

const deviceName = (it) => [it.host, it.agent].filter(Boolean).join(" ");

function resourceFigures({ gpus, memory }) {
  const sum = (key) => gpus.reduce((all, gpu) => all + gpu[key], 0);
  const fullest = memory.toSorted((a, b) => b.peak_bytes - a.peak_bytes)[0];
  return [
    gpus.length > 0 && figure("GPU busy", sum("busy_ns") / sum("span_ns"), percent, "from first work to last"),
    fullest && figure("Peak memory", fullest.peak_bytes, bytes, deviceName(fullest)),
  ];
}

function resourceTables({ gpus, memory }) {
  const device = { title: "device", value: (it) => `${deviceName(it)} ${it.name ?? ""}`, kind: "name" };
  const times = ["compute", "copy", "idle"].map((it) => timeColumn(it, `${it}_ns`));
  const use = [device, timeColumn("busy", "busy_ns"), ...shareColumns((it) => it.busy_ns / it.span_ns), ...times];
  const held = [device, keyed("peak", "peak_bytes", bytes), keyed("never freed", "live_bytes", bytes)];
  return [titledTable("GPU use", "gpus", use, gpus, 8), titledTable("Memory", "memory", held, memory, 8)];
}

function pathFigures(path) {
  const [top] = path.candidates;
  return [
    top && figure("Best win", top.win_ns, duration, `at 2×: ${top.name}`),
    figure(
      "Unexplained",
      path.unexplained_ns / path.elapsed_ns,
      percent,
      `of the path; ${percent(path.unnamed_ns / path.elapsed_ns)} has no name`,
    ),
  ];
}

function pathTables(path) {
  const shares = (key) => shareColumns((it) => it[key] / path.elapsed_ns);
  const onPath = [timeColumn("on path", "on_path_ns"), ...shares("on_path_ns")];
  const wins = [
    NAME_COLUMN,
    CLASS_COLUMN,
    timeColumn("win at 2×", "win_ns"),
    ...shares("win_ns"),
    timeColumn("at most", "most_win_ns"),
  ];
  const entries = path.entries.filter((it) => it.on_path_ns > 0);
  const classes = [{ ...CLASS_COLUMN, kind: "name" }, ...onPath];
  return [
    titledTable("What to speed up", "wins", wins, path.candidates, 6),
    titledTable("On the critical path", "entries", [NAME_COLUMN, CLASS_COLUMN, ...onPath], entries, 6),
    titledTable("The path by class", "classes", classes, path.classes),
  ];
}

export function overview({ trace }) {
  const [report, path] = [askOnce("report"), askOnce("path")];
  const size = `${counted(trace.processes, "process", "processes")}, ${counted(trace.threads, "thread", "threads")}`;
  // A failure is told once, further down.
  const figures = (answer, make) =>
    later(
      answer.then(make, () => []),
      "",
    );
  const warnings = Promise.allSettled([report, path]).then((answers) => {
    const all = new Set(answers.flatMap((it) => it.value?.health.warnings ?? []));
    return all.size > 0 && element("section", { id: "warnings" }, element("h2", {}, "Warnings"), [...all].map(problem));
  });
  return [
    element(
      "div",
      { class: "cards figures" },
      figure("Elapsed", trace.elapsed_ns, duration, size),
      figure("Spans", trace.spans, count, ""),
      figures(report, resourceFigures),
      figures(path, pathFigures),
    ),
    later(warnings, ""),
    element(
      "div",
      { class: "halves" },
      later(path.then(pathTables), element("p", {}, "Finding the critical path…")),
      later(report.then(resourceTables), element("p", {}, "Summing up…")),
    ),
  ];
}
