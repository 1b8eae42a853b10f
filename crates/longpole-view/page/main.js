// The frame: the tabs and the theme.
import { askOnce, element, hideTip, later, link, problem, restate, stated } from "./base.js";
import { callTree } from "./call_tree.js";
import { counters } from "./counters.js";
import { overview } from "./overview.js";
import { statistics } from "./statistics.js";
import { timeline } from "./timeline.js";
import { whatIf } from "./what_if.js";

const TRACE_VIEWS = [
  ["overview", "Overview", overview],
  ["timeline", "Timeline", timeline],
  ["what-if", "What if", whatIf],
  ["statistics", "Statistics", statistics],
  ["tree", "Call tree", callTree],
];

function applyTheme() {
  const isDark = stated("theme") ? stated("theme") === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  const button = document.getElementById("theme");
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  button.textContent = isDark ? "Light" : "Dark";
  button.onclick = () => (restate({ theme: isDark ? "light" : "dark" }), showView());
}

async function showView() {
  const [main, focused] = [document.querySelector("main"), document.activeElement?.id];
  applyTheme();
  hideTip();
  const info = await askOnce("info").catch((error) => main.replaceChildren(problem(error.message)));
  if (!info) return;
  document.title = `${info.title} · longpole`;
  document.getElementById("title").textContent = info.title;
  const views = [
    ...(info.trace ? TRACE_VIEWS : []),
    ...(info.has_counters ? [["counters", "Counters", counters]] : []),
  ];
  const [chosen, , make] = views.find(([name]) => name === stated("view")) ?? views[0];
  const tab = ([view, title]) =>
    Object.assign(link({ view }, title), { id: `tab-${view}`, ariaCurrent: view === chosen ? "page" : null });
  document.querySelector("nav").replaceChildren(...views.map(tab));
  const scroll = main.dataset.view === chosen ? main.scrollTop : 0;
  const content = Promise.resolve(info).then(make);
  const waiting = later(content, element("p", { class: chosen === "timeline" && "page" }, "Reading…"));
  main.replaceChildren(chosen === "timeline" ? waiting : element("div", { class: "page" }, waiting));
  main.dataset.view = chosen;
  await content.catch(() => {});
  main.scrollTop = scroll;
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

addEventListener("hashchange", showView);
addEventListener("keydown", (event) => event.key === "Escape" && hideTip());
matchMedia("(prefers-color-scheme: dark)").onchange = showView;
showView();
