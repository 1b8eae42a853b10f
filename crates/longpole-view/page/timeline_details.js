// Single spans: finding one, and what is known of it.
import { IS_SHARED_FILE, ask, element, link } from "./base.js";
import { duration } from "./numbers.js";
import { ITEM, exactTime } from "./timeline_drawing.js";
import { domainWords } from "./timeline_rows.js";

const placeOrder = (a, b) => a.start - b.start || a.track - b.track || a.depth - b.depth;

/** The items of a picture's row, as objects. */
export function itemsOf(picture, track, depth) {
  const flat = picture.rows.get(`${track} ${depth}`) ?? [];
  return Array.from({ length: flat.length / ITEM }, (_, at) => {
    const [start, end, name, count] = flat.slice(at * ITEM, (at + 1) * ITEM);
    return { place: { start, end, track, depth }, name: picture.names[name].text, count };
  });
}

/** The next place with that text in its name, in lower case. A shared file looks in its picture. */
export async function findSpan(picture, text, after, backwards) {
  if (!IS_SHARED_FILE) return ask("find", { text, backwards, ...after });
  const items = [...picture.rows.keys()].flatMap((key) => itemsOf(picture, ...key.split(" ").map(Number)));
  const places = items.filter((it) => it.name.toLowerCase().includes(text)).map((it) => it.place);
  const sign = backwards ? -1 : 1;
  places.sort((a, b) => sign * placeOrder(a, b));
  return places.find((it) => sign * placeOrder(it, after) > 0) ?? places[0] ?? null;
}

/** Of a sample, and in a shared file, no more is known than the picture and the arrows have. */
export async function describeSpan({ picture, arrows, rows }, place) {
  const domain = rows.tracks.get(place.track)?.track.domain ?? "";
  let span = IS_SHARED_FILE ? null : await ask("span", place);
  if (!span) {
    const item = itemsOf(picture, place.track, place.depth).find((it) => it.place.start === place.start);
    const linked = arrows.flatMap((ends) => ends.filter((_, at) => placeOrder(ends[1 - at], place) === 0));
    span = item && {
      place,
      name: item.name,
      domain,
      linked,
      arguments: [],
      facts: item.count > 1 ? [["Stands for", `${item.count} spans`]] : [],
    };
  }
  return span && { ...span, isWork: /^(KERNEL_DISPATCH|MEMORY_COPY|MEMORY_SET)$/.test(span.domain) };
}

export function spanDetails(span, hasCounters, reveal) {
  const { start, end } = span.place;
  const facts = [
    ["Kind", domainWords(span.domain)],
    ["Start", exactTime(start)],
    ["Duration", duration(end - start) + (span.is_unfinished ? ", cut short" : "")],
    ["Self", span.self != null && duration(span.self)],
    ["In", span.scope],
    ["Timestamp", span.timestamp],
    ...span.facts,
  ];
  const entry = ([title, value]) => element("div", {}, element("dt", {}, title), element("dd", {}, value));
  const button = (words, place) => element("button", { onclick: () => reveal(place) }, words);
  const hasOwnCounters = hasCounters && span.domain === "KERNEL_DISPATCH";
  return [
    element("h3", {}, span.name),
    element(
      "div",
      { class: "tools" },
      button("Zoom to it", span.place),
      span.linked.length > 0 && button(span.isWork ? "Go to its launch" : "Go to what it launched", span.linked[0]),
      hasOwnCounters && link({ view: "counters", kernel: span.name }, "Its hardware counters"),
    ),
    element("dl", {}, facts.filter(([, value]) => value).map(entry), span.arguments.map(entry)),
  ];
}
