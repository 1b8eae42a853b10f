// Where each process, track and gauge lies on the timeline, from the top down.

export const RULER = 24;
export const GUTTER = 230;
export const LEVEL = 18;
/** Above each lane, for the critical path. */
export const STRIP = 8;
const USUAL_DEPTHS = 10;

const DOMAIN_WORDS = { MARKER_API: "markers", KERNEL_DISPATCH: "kernels", MEMORY_COPY: "copies", MEMORY_SET: "fills" };

export function domainWords(domain) {
  return (
    DOMAIN_WORDS[domain] ?? (domain.endsWith("_API") ? domain.slice(0, -4) : domain.toLowerCase()).replaceAll("_", " ")
  );
}

function processLabel({ rank, pid, host, command }) {
  return [rank !== null && `rank ${rank}`, `process ${pid}`, host, command].filter(Boolean).join(" · ");
}

export class Rows {
  all = [];
  height = RULER;
  /** By id. */
  tracks = new Map();
  /** By id: its top and bottom. Those of a folded process are the process's. */
  lanes = new Map();

  /** `toggled` has the keys of the rows that the user has folded or unfolded. */
  constructor(layout, gauges, toggled) {
    const byProcess = new Map();
    for (const gauge of gauges) byProcess.set(gauge.process, [...(byProcess.get(gauge.process) ?? []), gauge]);
    const addGauges = (process) =>
      byProcess.get(process)?.forEach((gauge) => this.add({ gauge, label: gauge.title }, 36));
    addGauges(null);
    for (const process of layout) {
      const lanes = process.lanes.filter((lane) => lane.tracks.length > 0);
      const key = `p${process.id}`;
      const head = this.add({ process, key, label: processLabel(process), isFolded: toggled.has(key) }, 24);
      process.lanes.forEach((lane) => this.lanes.set(lane.id, { top: head.top + 16, bottom: this.height }));
      if (head.isFolded) continue;
      lanes.forEach((lane) => this.addLane(lane, toggled));
      addGauges(process.id);
    }
  }

  add(row, height) {
    this.all.push(Object.assign(row, { top: this.height, height }));
    this.height += height;
    return row;
  }

  addLane(lane, toggled) {
    const { top } = this.add({ lane }, STRIP);
    lane.tracks.forEach((track, at) => {
      const [key, isDeep] = [`t${track.id}`, track.depths > USUAL_DEPTHS];
      const isFolded = track.depths > 1 && isDeep !== toggled.has(key);
      const depths = isFolded ? (isDeep ? USUAL_DEPTHS : 1) : track.depths;
      const row = { track, depths, isFolded, key: track.depths > 1 && key, label: at === 0 ? lane.label : "" };
      this.tracks.set(track.id, this.add(row, depths * LEVEL + 2));
    });
    this.lanes.set(lane.id, { top, bottom: this.height });
  }

  between(top, bottom) {
    return this.all.filter((row) => row.top + row.height > top && row.top <= bottom);
  }

  /** The top of a span, or of the last level that shows above it. */
  topOf({ track, depth }) {
    const row = this.tracks.get(track);
    return row && row.top + Math.min(depth, row.depths - 1) * LEVEL;
  }
}

/** The levels of a track's row that lie between two heights: the first, and the one after the last. */
export function levelsBetween(row, top, bottom) {
  return [
    Math.max(0, Math.floor((top - row.top) / LEVEL)),
    Math.min(row.depths, Math.floor((bottom - row.top) / LEVEL) + 1),
  ];
}
