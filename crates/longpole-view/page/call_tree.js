// The call tree, as a flame graph and as a table.
import { askOnce, choice, element, problem, restate, stated, tintOf, tipped } from "./base.js";
import { count, duration, percent } from "./numbers.js";
import { cell, keyed, shareColumns, timeColumn } from "./table.js";

const FLAME = 19;
/** Rows with this share are open at first. */
const OPEN_SHARE = 0.1;

/** The root, with each node's children by their weight. */
function nest(rows, total, key) {
  const root = { id: -1, name: "all", depth: -1, weight: total, children: [] };
  const nodes = new Map(rows.map((row) => [row.id, { ...row, weight: row[key] ?? 0, children: [] }]));
  for (const node of nodes.values()) (node.above = nodes.get(node.parent) ?? root).children.push(node);
  for (const node of [root, ...nodes.values()]) node.children.sort((a, b) => b.weight - a.weight);
  return [root, nodes];
}

function flameGraph(root, nodes) {
  const holder = element("div", { class: "flames", role: "group", "aria-label": "Flame graph" });
  const flame = (node, left, width) => {
    const isWide = width > 0.015;
    const style = {
      left: `${100 * left}%`,
      width: `${100 * width}%`,
      top: `${(node.depth + 1) * FLAME}px`,
      background: tintOf(node.name),
    };
    const tip = () => [
      element("b", {}, node.name),
      element("span", {}, `${duration(node.weight)}, ${percent(node.weight / root.weight)}`),
    ];
    const onclick = () => (restate({ focus: node === root ? "" : node.id }), draw(node).focus());
    return element(
      "button",
      { class: "name", style, onclick, ...tipped(tip), tabindex: isWide ? 0 : -1, "aria-label": node.name },
      isWide && node.name,
    );
  };
  /** Returns the flame of `focus`, which fills the width. */
  function draw(focus) {
    const [flames, waiting] = [[], [[focus, 0, 1]]];
    for (let node = focus.above; node; node = node.above) flames.unshift(flame(node, 0, 1));
    const at = flames.length;
    let deepest = focus.depth;
    while (waiting.length > 0) {
      const [node, left, width] = waiting.pop();
      flames.push(flame(node, left, width));
      deepest = Math.max(deepest, node.depth);
      const whole = Math.max(
        node.weight,
        node.children.reduce((sum, it) => sum + it.weight, 0),
      );
      const children = [];
      for (const child of node.children) {
        const [, before, taken] = children.at(-1) ?? [null, left, 0];
        children.push([child, before + taken, (width * child.weight) / whole]);
      }
      waiting.push(...children.filter((it) => it[2] > 0.001).reverse());
    }
    holder.replaceChildren(...flames);
    holder.style.height = `${(deepest + 2) * FLAME}px`;
    return flames[at];
  }
  draw((stated("focus") && nodes.get(Number(stated("focus")))) || root);
  return holder;
}

function treeTable(root, rows) {
  const times = [
    ["inclusive", "inclusive_ns"],
    ["self", "self_ns"],
    ["GPU", "gpu_ns"],
    ["off CPU", "off_cpu_ns"],
    ["mean", "mean_ns"],
    ["max", "max_ns"],
  ];
  const figures = [
    keyed("calls", "calls", count),
    keyed("samples", "samples", count),
    ...times.map((it) => timeColumn(...it)),
  ];
  const columns = [
    keyed("name", "name", named, "name"),
    ...shareColumns((node) => node.weight / root.weight),
    ...figures.filter((column) => rows.some(column.value)),
  ];
  const body = element("tbody");
  const isOpen = (node) => node.isOpen ?? node.weight >= OPEN_SHARE * root.weight;
  function named(name, node) {
    const onclick = () => {
      node.isOpen = !isOpen(node);
      refill();
      node.twist.focus();
    };
    const attributes = {
      class: "plain twist",
      "aria-expanded": String(isOpen(node)),
      "aria-label": `Under ${name}`,
      onclick,
    };
    node.twist =
      node.children.length > 0
        ? element("button", attributes, isOpen(node) ? "▾" : "▸")
        : element("span", { class: "twist" });
    node.twist.style.marginLeft = `${Math.min(node.depth, 40) * 10}px`;
    return [node.twist, name];
  }
  function refill() {
    body.replaceChildren();
    for (const waiting = root.children.toReversed(); waiting.length > 0; ) {
      const node = waiting.pop();
      body.append(
        element(
          "tr",
          {},
          columns.map((column) => cell(column, node)),
        ),
      );
      if (isOpen(node)) waiting.push(...node.children.toReversed());
    }
  }
  refill();
  const head = element(
    "tr",
    {},
    columns.map(({ title, kind }) => element("th", { class: kind, scope: "col" }, title)),
  );
  return element(
    "div",
    { class: "table", "data-table": "tree" },
    element("table", {}, element("thead", {}, head), body),
  );
}

export async function callTree({ trace }) {
  const from = ["spans", "samples"].includes(stated("source")) ? stated("source") : trace.tree_source;
  const shape = stated("shape") === "bottom-up" ? "bottom-up" : "top-down";
  const tree = await askOnce("tree", { from, shape });
  const offersGpu = tree.gpu_ns > 0;
  const isByGpu = offersGpu && (stated("weight") || (tree.total_ns > 0 ? "host" : "gpu")) === "gpu";
  const key = shape === "top-down" ? "inclusive_ns" : "self_ns";
  // Bottom-up, a host function has the GPU time of its kernels a second time.
  const rows = isByGpu && shape === "bottom-up" ? tree.rows.filter((row) => !row.inclusive_ns) : tree.rows;
  const [root, nodes] = isByGpu ? nest(rows, tree.gpu_ns, "gpu_ns") : nest(rows, tree.total_ns, key);
  const tools = element(
    "div",
    { class: "tools" },
    choice(
      "Shape",
      "shape",
      [
        ["top-down", "top-down: callees"],
        ["bottom-up", "bottom-up: callers"],
      ],
      shape,
    ),
    trace.has_samples &&
      choice(
        "From",
        "source",
        [
          ["spans", "spans"],
          ["samples", "samples"],
        ],
        from,
      ),
    offersGpu &&
      choice(
        "Width",
        "weight",
        [
          ["host", "host time"],
          ["gpu", "GPU time"],
        ],
        isByGpu ? "gpu" : "host",
      ),
    element("span", { class: "faint" }, "Click a frame to zoom. Rows under 0.1% are left out."),
  );
  if (tree.rows.length === 0) return [tools, problem(`There are no ${from} to make a tree from.`)];
  return [tools, flameGraph(root, nodes), element("h2", {}, "Call tree"), treeTable(root, rows)];
}
