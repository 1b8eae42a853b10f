// Paints the timeline.
import { tintOf } from "./base.js";
import { bytes, compact, duration } from "./numbers.js";
import { GUTTER, LEVEL, RULER, STRIP, domainWords, levelsBetween } from "./timeline_rows.js";

const MOST_ARROWS = 150;
/** Each item of a row is its start, end, name, count and percent busy. */
export const ITEM = 5;

export const gaugeWords = (gauge, value) => (gauge.title.includes("bytes") ? bytes(value) : compact(value));
export const exactTime = (ns) => `${(ns / 1e9).toFixed(9).replace(/\.?0+$/, "")} s`;

export class Painting {
  constructor(canvas, scene) {
    const style = getComputedStyle(canvas);
    this.colour = (name) => style.getPropertyValue(`--${name}`);
    this.scene = scene;
    this.pen = canvas.getContext("2d", { alpha: false });
    this.pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    this.pen.font = "12px system-ui, sans-serif";
    this.pen.textBaseline = "middle";
    this.letter = this.pen.measureText("aten::kernel_launch").width / 19;
  }

  /** Kept near the screen, as a canvas loses precision far from it. */
  x(time) {
    const { from, to, width } = this.scene;
    return Math.max(-1e5, Math.min(1e5, GUTTER + ((time - from) / (to - from)) * (width - GUTTER)));
  }

  box(colour, x, y, width, height) {
    this.pen.fillStyle = colour;
    this.pen.fillRect(x, y, width, height);
  }

  words(colour, text, x, y, room = Infinity) {
    const letters = Math.floor(room / this.letter);
    if (letters < 3) return;
    this.pen.fillStyle = colour;
    this.pen.fillText(text.length > letters ? `${text.slice(0, letters - 1)}…` : text, x, y, Math.min(room, 1e4));
  }

  paint() {
    const { rows, scroll, width, height, showsPath, dims, showsArrows } = this.scene;
    const [seen, ticks] = [rows.between(scroll, scroll + height), this.ticks()];
    this.box(this.colour("back"), 0, 0, width, height);
    ticks.forEach(([x]) => this.box(this.colour("card"), x, 0, 1, height));
    this.pen.translate(0, -scroll);
    for (const row of seen) {
      if (row.track) this.track(row);
      if (row.gauge) this.gauge(row);
    }
    if (dims) this.dim();
    this.box(this.colour("back"), 0, scroll, GUTTER, height);
    seen.forEach((row) => this.label(row));
    this.pen.save();
    this.pen.beginPath();
    this.pen.rect(GUTTER, scroll, width, height);
    this.pen.clip();
    if (showsPath) this.path();
    if (showsArrows) this.arrows();
    this.selection();
    this.pen.restore();
    this.pen.translate(0, scroll);
    this.ruler(ticks);
  }

  /** Each as its x and its words. Far in, they count from the first. */
  ticks() {
    const { from, to, width } = this.scene;
    const least = Math.max(1, ((to - from) * 110) / Math.max(1, width - GUTTER));
    const step = [1, 2, 5, 10].map((it) => it * 10 ** Math.floor(Math.log10(least))).find((it) => it >= least);
    const first = Math.ceil(from / step) * step;
    this.base = to / step > 100 ? first : 0;
    return Array.from({ length: Math.floor((to - first) / step) + 1 }, (_, at) => {
      const words = duration(first + at * step - this.base).replace(/(\.\d*[1-9])0+ |\.0+ /, "$1 ");
      return [Math.round(this.x(first + at * step)), (this.base ? "+" : "") + words];
    });
  }

  ruler(ticks) {
    this.box(this.colour("back"), 0, 0, this.scene.width, RULER);
    this.box(this.colour("line"), 0, RULER - 1, this.scene.width, 1);
    if (this.base) this.words(this.colour("faint"), `from ${exactTime(this.base)}`, 20, RULER / 2);
    for (const [x, words] of ticks) {
      this.box(this.colour("faint"), x, RULER - 9, 1, 8);
      this.words(this.colour("faint"), words, x + 4, RULER / 2);
    }
  }

  label(row) {
    const [ink, faint, middle] = [this.colour("ink"), this.colour("faint"), row.top + (row.process ? 12 : LEVEL / 2)];
    if (row.process) this.box(this.colour("card"), 0, row.top, this.scene.width, row.height);
    if (!row.track) this.box(this.colour("line"), 0, row.top, this.scene.width, 1);
    if (row.key) this.words(faint, row.isFolded ? "▸" : "▾", 7, middle);
    if (row.process) this.words(ink, row.label, 20, middle, this.scene.width - 30);
    if (row.gauge) {
      this.words(ink, row.label, 20, middle + 2, GUTTER - 26);
      this.words(faint, `up to ${gaugeWords(row.gauge, row.gauge.most)}`, 20, middle + 17);
    }
    if (!row.track) return;
    const domain = domainWords(row.track.domain);
    const left = GUTTER - 8 - this.pen.measureText(domain).width;
    const isBelow = row.label && row.depths > 1;
    this.words(faint, domain, left, middle + (isBelow ? LEVEL : 0));
    this.words(ink, row.label, 20, middle, (isBelow ? GUTTER : left) - 26);
    if (row.isFolded && row.depths > 2)
      this.words(faint, `${row.track.depths - row.depths} more levels`, 20, row.top + row.height - 11);
  }

  track(row) {
    const { scroll, height, picture } = this.scene;
    const [first, end] = levelsBetween(row, scroll, scroll + height);
    for (let depth = first; depth < end; depth++) {
      this.level(picture.rows.get(`${row.track.id} ${depth}`) ?? [], row.top + depth * LEVEL);
    }
    this.pen.globalAlpha = 1;
  }

  /** Narrow neighbours of one colour are one rectangle, which saves the browser most of its memory. */
  level(items, y) {
    const { from, to, width, picture, search, dims } = this.scene;
    const run = { left: 0, right: 0, tint: "", alpha: 1 };
    const paintRun = () => {
      this.pen.globalAlpha = run.alpha;
      if (run.tint) this.box(run.tint, run.left, y, run.right - run.left, LEVEL - 1);
      run.tint = "";
    };
    let painted = 0;
    for (let at = 0; at < items.length && items[at] <= to; at += ITEM) {
      if (items[at + 1] < from) continue;
      const left = Math.max(GUTTER, Math.round(this.x(items[at])));
      const right = Math.max(left + 1, Math.min(width, Math.round(this.x(items[at + 1]))));
      // A span that overlaps another leaves a sliver of it to see.
      const inset = painted - left > 3 ? 4 : 0;
      if (right <= painted && !inset) continue;
      painted = Math.max(painted, right);
      const name = picture.names[items[at + 2]];
      const isMany = items[at + 3] > 1;
      name.tint ??= tintOf(name.text);
      const isOther = search && !dims && !(name.lower ??= name.text.toLowerCase()).includes(search);
      const alpha = isOther ? 0.3 : isMany && items[at + 4] < 33 ? 0.7 : 1;
      if (inset || (!isMany && right - left > 4)) {
        paintRun();
        this.pen.globalAlpha = alpha;
        this.box(name.tint, left, y + inset, Math.max(1, right - left - 1), LEVEL - 1 - inset);
        this.words("#111", name.text, left + 3, y + (LEVEL + inset) / 2, right - left - 6);
      } else if (name.tint === run.tint && alpha === run.alpha && left <= run.right) {
        run.right = right;
      } else {
        paintRun();
        run.left = left;
        run.right = right;
        run.tint = name.tint;
        run.alpha = alpha;
      }
    }
    paintRun();
  }

  gauge({ gauge, top, height }) {
    const points = this.scene.curves[gauge.id] ?? [];
    const y = (value) => top + height - 1 - ((value - gauge.least) / (gauge.most - gauge.least || 1)) * (height - 5);
    const column = (value, left, right) => this.pen.rect(left, y(value), right - left, top + height - y(value));
    this.pen.beginPath();
    points.forEach(([time, most, last], at) => {
      const [left, right] = [time, points[at + 1]?.[0] ?? this.scene.elapsed].map((it) => Math.round(this.x(it)));
      column(most, left, left + 1);
      column(last, left, right);
    });
    [this.pen.globalAlpha, this.pen.fillStyle] = [0.6, this.colour("accent")];
    this.pen.fill();
    this.pen.globalAlpha = 1;
  }

  /** Each as its left, right, top and bottom. */
  pathPieces() {
    const { segments, rows, scroll } = this.scene;
    const pieces = [];
    for (const [id, start, end] of segments) {
      const { top, bottom } = rows.lanes.get(id) ?? { top: scroll, bottom: scroll };
      if (pieces.at(-1)?.[2] === top) pieces.at(-1)[1] = this.x(end);
      else pieces.push([this.x(start), this.x(end), top, bottom]);
    }
    return pieces;
  }

  dim() {
    const { scroll, width, height, segments } = this.scene;
    if (segments.length === 0) return;
    this.pen.beginPath();
    this.pen.rect(GUTTER, scroll, width, height);
    this.pathPieces().forEach(([left, right, top, bottom]) => this.pen.rect(left, top, right - left, bottom - top));
    [this.pen.globalAlpha, this.pen.fillStyle] = [0.75, this.colour("back")];
    this.pen.fill("evenodd");
    this.pen.globalAlpha = 1;
  }

  path() {
    const [pieces, colour] = [this.pathPieces(), this.colour("path")];
    const steps = pieces.flatMap(([left, , top], at) => {
      const before = pieces[at - 1]?.[2] ?? top;
      return before !== top && left >= GUTTER && left <= this.scene.width
        ? [[left, Math.min(before, top), Math.abs(top - before)]]
        : [];
    });
    // Many steps between lanes would hide the spans.
    this.pen.globalAlpha = Math.max(0.1, Math.min(1, 25 / steps.length));
    steps.forEach(([x, y, length]) => this.box(colour, Math.round(x), y + STRIP / 2, 1, length));
    this.pen.globalAlpha = 1;
    pieces.forEach(([left, right, top]) => this.box(colour, left, top + 2, Math.max(1, right - left), STRIP - 4));
  }

  arrow(colour, call, work) {
    const [[x0, y0], [x1, y1]] = [call, work].map((it) => [this.x(it.start), this.scene.rows.topOf(it) + LEVEL / 2]);
    const angle = Math.atan2(y1 - y0, x1 - x0);
    this.pen.beginPath();
    for (const turn of [-0.4, 0.4]) {
      this.pen.moveTo(x1 - 7 * Math.cos(angle + turn), y1 - 7 * Math.sin(angle + turn));
      this.pen.lineTo(x1, y1);
    }
    this.pen.lineTo(x0, y0);
    this.pen.strokeStyle = colour;
    this.pen.stroke();
  }

  arrows() {
    const { arrows, from, to } = this.scene;
    const seen = arrows.filter(([, work]) => work.start >= from && work.start <= to);
    this.pen.globalAlpha = seen.length > 30 ? 0.4 : 0.8;
    if (seen.length <= MOST_ARROWS) seen.forEach(([call, work]) => this.arrow(this.colour("faint"), call, work));
    this.pen.globalAlpha = 1;
  }

  selection() {
    const { selected, rows } = this.scene;
    if (!selected) return;
    const { place, linked, isWork } = selected;
    [this.pen.lineWidth, this.pen.strokeStyle] = [2, this.colour("ink")];
    this.pen.strokeRect(this.x(place.start), rows.topOf(place), this.x(place.end) - this.x(place.start), LEVEL - 1);
    linked.forEach((other) => this.arrow(this.colour("ink"), ...(isWork ? [other, place] : [place, other])));
  }
}
