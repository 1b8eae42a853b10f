// What the timeline shows, and what it asks for.
import {
  IS_SHARED_FILE,
  ask,
  askOnce,
  element,
  hideTip,
  oneAtATime,
  problem,
  restate,
  stated,
  statedNumbers,
} from "./base.js";
import { describeSpan, findSpan, spanDetails } from "./timeline_details.js";
import { Painting } from "./timeline_drawing.js";
import { listenTo } from "./timeline_input.js";
import { GUTTER, LEVEL, RULER, Rows, levelsBetween } from "./timeline_rows.js";

const SHORTEST_NS = 20;
const COLUMNS_PER_PIXEL = 0.6;
/** Rows so many pixels beyond the screen are asked for too. */
const MARGIN = 100;
const HELP = "W S wheel: zoom · A D drag: pan · F: selection · 0: all";

class Timeline {
  picture = { rows: new Map(), names: [] };
  curves = {};
  segments = [];
  arrows = [];
  selected = null;
  scroll = 0;
  pending = 0;
  toggled = new Set(stated("fold").split(",").filter(Boolean));
  search = stated("search").toLowerCase();
  canvas = element("canvas", { tabindex: 0, role: "application", "aria-label": `Timeline. ${HELP}` });
  spacer = element("div");
  lanes = element("div", { class: "lanes" }, this.canvas, this.spacer);
  details = element("div", { class: "details", "aria-live": "polite", hidden: true });
  status = element("span", { class: "faint", role: "status" }, HELP);

  constructor(info, layout, gauges) {
    Object.assign(this, { info, layout, gauges, elapsed: Math.max(info.trace.elapsed_ns, SHORTEST_NS) });
    const [from = 0, to = this.elapsed] = statedNumbers("time");
    this.limit(from, to);
    this.root = element("div", { class: "timeline", "aria-busy": "true" }, this.tools(), this.lanes, this.details);
    this.rows = new Rows(layout, gauges, this.toggled);
    // Each has its own pace: the path of a long run is found while its spans are shown.
    this.loaders = [this.loadSpans, this.loadCurves, this.loadPath, this.loadArrows].map((load) =>
      oneAtATime(() => this.load(load)),
    );
    listenTo(this);
  }

  tools() {
    const toggle = (words, key, isUsual) => {
      this[key] = stated(key) ? stated(key) === "1" : isUsual;
      const onchange = ({ target }) => {
        this[key] = target.checked;
        restate({ [key]: target.checked === isUsual ? "" : Number(target.checked) });
        this.refresh();
      };
      return element(
        "label",
        {},
        element("input", { type: "checkbox", id: key, checked: this[key], onchange }),
        ` ${words}`,
      );
    };
    const oninput = ({ target }) => {
      this.search = target.value.toLowerCase();
      restate({ search: target.value });
      this.repaint();
    };
    const onkeydown = (event) => {
      if (event.key === "Enter") this.findNext(event.shiftKey);
      if (event.key === "Escape") this.canvas.focus();
    };
    this.box = element("input", {
      type: "search",
      placeholder: "Search names",
      "aria-label": "Search names",
      value: stated("search"),
      oninput,
      onkeydown,
    });
    const button = (words, onclick) => element("button", { onclick }, words);
    return element(
      "div",
      { class: "tools" },
      this.box,
      [button("Previous", () => this.findNext(true)), button("Next", () => this.findNext(false))],
      [
        toggle("Critical path", "showsPath", true),
        toggle("Dim the rest", "dims", false),
        toggle("Launches", "showsArrows", true),
      ],
      button("To the path", () => this.scrollToPath()),
      this.status,
    );
  }

  resize() {
    const isFirst = this.width === undefined;
    [this.width, this.height] = [this.lanes.clientWidth, this.lanes.clientHeight];
    Object.assign(this.canvas, { width: this.width * devicePixelRatio, height: this.height * devicePixelRatio });
    Object.assign(this.canvas.style, { width: `${this.width}px`, height: `${this.height}px` });
    this.spacer.style.height = `${Math.max(0, this.rows.height - this.height)}px`;
    if (isFirst) this.lanes.scrollTop = Number(stated("y"));
    this.refresh();
    new Painting(this.canvas, this).paint();
    if (isFirst) this.load(this.begin);
  }

  async begin() {
    if (!document.activeElement?.matches("button, input")) this.canvas.focus();
    const [start, end, track, depth] = statedNumbers("span");
    if (depth === undefined && !this.search) return;
    await this.loadSpans();
    await (depth === undefined ? this.findNext(false) : this.select({ start, end, track, depth }));
  }

  pixelNs() {
    return (this.to - this.from) / Math.max(1, this.width - GUTTER);
  }

  timeAt(x) {
    return this.from + Math.max(0, x - GUTTER) * this.pixelNs();
  }

  limit(from, to) {
    const length = Math.round(Math.min(this.elapsed, Math.max(SHORTEST_NS, to - from)));
    this.from = Math.round(Math.max(0, Math.min(this.elapsed - length, from)));
    this.to = this.from + length;
  }

  show(from, to) {
    this.limit(from, to);
    restate({ time: this.to - this.from < this.elapsed ? [this.from, this.to] : "" });
    hideTip();
    this.refresh();
  }

  pan(ns) {
    this.show(this.from + ns, this.to + ns);
  }

  zoom(factor, x = this.pointer ?? (GUTTER + this.width) / 2) {
    const [fixed, scale] = [this.timeAt(x), Math.max(factor, SHORTEST_NS / (this.to - this.from))];
    this.show(fixed - (fixed - this.from) * scale, fixed + (this.to - fixed) * scale);
  }

  toggle(row) {
    if (!row?.key) return;
    if (!this.toggled.delete(row.key)) this.toggled.add(row.key);
    restate({ fold: [...this.toggled] });
    this.rows = new Rows(this.layout, this.gauges, this.toggled);
    this.resize();
  }

  async select(place) {
    const span = (this.selected = place && (await describeSpan(this, place)));
    restate({ span: span ? ["start", "end", "track", "depth"].map((key) => span.place[key]) : "" });
    const reveal = (other) => (this.canvas.focus(), this.reveal(other));
    this.details.replaceChildren(...(span ? spanDetails(span, this.info.has_counters, reveal) : []));
    this.details.hidden = !span;
  }

  /** Brings a span on to the screen, and selects it. Without `zooms`, only if it would not show. */
  reveal(place, zooms = true) {
    return this.load(async () => {
      const process = this.layout.find((it) =>
        it.lanes.some((lane) => lane.tracks.some((track) => track.id === place.track)),
      );
      if (!this.rows.tracks.has(place.track)) this.toggle({ key: `p${process.id}` });
      if (place.depth >= this.rows.tracks.get(place.track).depths) this.toggle(this.rows.tracks.get(place.track));
      const length = Math.max(SHORTEST_NS, place.end - place.start);
      if (zooms) this.show(place.start - length / 2, place.end + length / 2);
      else if (length < 4 * this.pixelNs()) this.show(place.start - 5 * length, place.end + 5 * length);
      else if (place.end < this.from || place.start > this.to)
        this.pan(place.start - this.from - (this.to - this.from) / 4);
      // The details are about to take the lower part.
      const y = this.rows.topOf(place) - this.lanes.scrollTop;
      const room = this.height - (this.details.hidden ? 190 : 0);
      await this.select(place);
      this.resize();
      if (y < RULER || y + LEVEL > room) this.lanes.scrollTop += y - room / 2;
      if (this.selected) return;
      await this.loadSpans();
      await this.select(place);
    });
  }

  /** To the lane that has the path in the middle of the screen. */
  scrollToPath() {
    const [lane] = this.segments.find(([, , end]) => end >= (this.from + this.to) / 2) ?? [];
    if (this.rows.lanes.has(lane)) this.lanes.scrollTop = this.rows.lanes.get(lane).top - 3 * RULER;
  }

  findNext(backwards) {
    return this.load(async () => {
      const after = this.selected?.place ?? {
        start: backwards ? this.to + 1 : this.from - 1,
        end: 0,
        track: 0,
        depth: 0,
      };
      const place = await findSpan(this.picture, this.search, after, backwards);
      this.status.textContent = place ? HELP : "No span has that in its name.";
      if (place) await this.reveal(place, false);
    });
  }

  screen() {
    return {
      from: this.from,
      to: this.to,
      columns: Math.max(1, Math.round((this.width - GUTTER) * COLUMNS_PER_PIXEL)),
    };
  }

  nearScreen() {
    return [this.lanes.scrollTop - MARGIN, this.lanes.scrollTop + this.height + MARGIN];
  }

  async loadSpans() {
    if (IS_SHARED_FILE && this.picture.rows.size > 0) return;
    const near = this.nearScreen();
    const tracks = this.rows.between(...near).filter((row) => row.track);
    const rows = tracks.map((row) => [row.track.id, ...levelsBetween(row, ...near)]);
    const answer = await ask("spans", { ...this.screen(), rows });
    this.picture = {
      rows: new Map(answer.rows.map((row) => [`${row.track} ${row.depth}`, row.items])),
      names: answer.names.map((text) => ({ text })),
    };
    this.hasNewSpans = true;
  }

  async loadCurves() {
    const ids = this.rows.between(...this.nearScreen()).flatMap((row) => (row.gauge ? [row.gauge.id] : []));
    if (ids.length > 0) this.curves = await ask("curves", { ...this.screen(), ids });
  }

  async loadPath() {
    if (!this.showsPath && !this.dims) return;
    if (!this.knowsPath) this.status.textContent = "Finding the critical path…";
    this.segments = await ask("segments", this.screen());
    if (!this.knowsPath) this.status.textContent = HELP;
    this.knowsPath = true;
  }

  async loadArrows() {
    if (this.showsArrows) this.arrows = await ask("arrows", this.screen());
  }

  async load(work) {
    this.root.ariaBusy = String(++this.pending > 0);
    try {
      await work.call(this);
    } catch (error) {
      this.status.replaceChildren(problem(error.message));
    }
    this.pending--;
    this.repaint();
  }

  refresh() {
    this.scroll = this.lanes.scrollTop;
    this.repaint();
    this.loaders.forEach((load) => load());
  }

  repaint() {
    this.frame ||= requestAnimationFrame(() => {
      this.frame = 0;
      new Painting(this.canvas, this).paint();
      this.root.ariaBusy = String(this.pending > 0);
      // For whoever measures the page.
      if (this.hasNewSpans) this.canvas.dispatchEvent(new Event("spanspainted", { bubbles: true }));
      this.hasNewSpans = false;
    });
  }
}

export async function timeline(info) {
  return new Timeline(info, ...(await Promise.all([askOnce("layout"), askOnce("gauges")]))).root;
}
