// What the mouse and the keys do on the timeline.
import { element, hideTip, restate, showTip } from "./base.js";
import { classWords, count, duration } from "./numbers.js";
import { itemsOf } from "./timeline_details.js";
import { gaugeWords } from "./timeline_drawing.js";
import { GUTTER, LEVEL, RULER } from "./timeline_rows.js";

export function listenTo(view) {
  const { canvas, lanes } = view;
  let drag = null;
  canvas.onpointerdown = (event) => {
    drag = { x: event.clientX, y: event.clientY, from: view.from, scroll: lanes.scrollTop, hasMoved: false };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (!drag) return onHover(view, event);
    const [x, y] = [event.clientX - drag.x, event.clientY - drag.y];
    drag.hasMoved ||= Math.hypot(x, y) > 3;
    if (!drag.hasMoved) return;
    lanes.scrollTop = drag.scroll - y;
    view.pan(drag.from - x * view.pixelNs() - view.from);
  };
  canvas.onpointerup = (event) => {
    if (drag && !drag.hasMoved) onClick(view, event);
    drag = null;
  };
  canvas.onpointerleave = () => ((view.pointer = null), hideTip());
  canvas.addEventListener("wheel", (event) => onWheel(view, event), { passive: false });
  const onKey = (event) => event.target !== view.box && onKeyDown(view, event);
  addEventListener("keydown", onKey);
  lanes.onscroll = () => (restate({ y: Math.round(lanes.scrollTop) || "" }), view.refresh());
  const observer = new ResizeObserver(() => {
    if (lanes.isConnected) return view.resize();
    // Another view has taken its place.
    observer.disconnect();
    removeEventListener("keydown", onKey);
    canvas.width = 0;
  });
  observer.observe(lanes);
}

/** Over the labels, the wheel scrolls. */
function onWheel(view, event) {
  if (event.offsetX < GUTTER) return;
  event.preventDefault();
  const [x, y] = [event.deltaX, event.deltaY].map((it) => it * (event.deltaMode ? 30 : 1));
  if (event.shiftKey || Math.abs(x) > Math.abs(y)) view.pan((x || y) * view.pixelNs());
  else view.zoom(1.003 ** y, event.offsetX);
}

function onKeyDown(view, event) {
  const step = (view.to - view.from) / 8;
  const actions = {
    w: () => view.zoom(0.7),
    s: () => view.zoom(1 / 0.7),
    a: () => view.pan(-step),
    d: () => view.pan(step),
    arrowleft: () => view.pan(-step),
    arrowright: () => view.pan(step),
    n: () => view.findNext(false),
    p: () => view.findNext(true),
    f: () => view.selected && view.reveal(view.selected.place),
    e: () => view.selected && view.toggle(view.rows.tracks.get(view.selected.place.track)),
    c: () => view.scrollToPath(),
    0: () => view.show(0, view.elapsed),
    "/": () => view.box.select(),
    escape: () => view.select(null),
  };
  const action = !(event.ctrlKey || event.metaKey || event.altKey) && actions[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
}

/** The row under the mouse, and the item there. */
function underMouse(view, { offsetX, offsetY }) {
  const [y, time, slop] = [offsetY + view.scroll, view.timeAt(offsetX), 2 * view.pixelNs()];
  const [row] = offsetY < RULER ? [] : view.rows.between(y, y);
  if (!row?.track || offsetX < GUTTER) return { row, time };
  const items = itemsOf(view.picture, row.track.id, Math.min(row.depths - 1, Math.floor((y - row.top) / LEVEL)));
  const within = (margin) => items.findLast(({ place }) => place.start - margin <= time && time <= place.end + margin);
  return { row, time, item: within(0) ?? within(slop) };
}

function onHover(view, event) {
  const { row, time, item } = underMouse(view, event);
  const isLabel = event.offsetX < GUTTER;
  const segment =
    row?.lane && view.segments.find(([lane, start, end]) => lane === row.lane.id && start <= time && time <= end);
  const point = row?.gauge && view.curves[row.gauge.id]?.findLast((it) => it[0] <= time);
  const length = item && duration(item.place.end - item.place.start);
  const lines =
    (isLabel && row?.label && [row.label]) ||
    (item && [item.name, item.count > 1 ? `among ${count(item.count)} spans in ${length}` : length]) ||
    (segment && [segment[4], `on the critical path: ${classWords(segment[3])}`]) ||
    (point && [row.label, gaugeWords(row.gauge, point[2])]);
  view.pointer = isLabel ? null : event.offsetX;
  view.canvas.style.cursor = item || (row?.key && (isLabel || row.process)) ? "pointer" : "";
  if (lines) showTip(event.clientX, event.clientY, element("b", {}, lines[0]), element("span", {}, lines[1]));
  else hideTip();
}

function onClick(view, event) {
  const { row, item } = underMouse(view, event);
  if (row?.process || event.offsetX < GUTTER) view.toggle(row);
  else view.load(() => view.select(item?.place));
}
