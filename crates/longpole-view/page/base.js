// Elements, questions to the server, and the state in the address.

const ANSWERS_INSIDE = JSON.parse(document.getElementById("answers").textContent);
export const IS_SHARED_FILE = ANSWERS_INSIDE !== null;

/** Children that are strings become text, never markup. */
function fill(node, { style = {}, ...attributes }, children) {
  Object.assign(node.style, style);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

export function element(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function drawn(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** `key` tells apart the answers that a shared file has to one question. */
export async function ask(question, parameters = {}, key = question) {
  if (IS_SHARED_FILE) {
    if (Object.hasOwn(ANSWERS_INSIDE, key)) return ANSWERS_INSIDE[key];
    throw new Error("This file does not hold that. Open the input with longpole view.");
  }
  const response = await fetch(`${question}?${new URLSearchParams(parameters)}`).catch(() => {
    throw new Error("longpole no longer answers. Start it again, and open the new address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const remembered = new Map();

export function askOnce(question, parameters = {}) {
  const key = [question, ...Object.values(parameters)].join(" ");
  if (!remembered.has(key)) {
    remembered.set(key, ask(question, parameters, key));
    remembered.get(key).catch(() => remembered.delete(key));
  }
  return remembered.get(key);
}

export function problem(text) {
  return element("p", { class: "problem" }, text);
}

/** Stands in until `content` is ready. */
export function later(content, waiting = "Working…") {
  const holder = element("div", { class: "faint", "aria-busy": "true" }, waiting);
  const put = (nodes) => holder.replaceWith(...element("div", {}, nodes).childNodes);
  content.then(put, (error) => put(problem(error.message)));
  return holder;
}

/** Runs one call at a time. Calls that are made meanwhile become one more. */
export function oneAtATime(work) {
  let [isRunning, isWanted] = [false, false];
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isWanted) {
        isWanted = false;
        await work();
      }
    } finally {
      isRunning = false;
    }
  };
}

let state = new URLSearchParams(location.hash.slice(1));
let stateTimer;
addEventListener("hashchange", () => (state = new URLSearchParams(location.hash.slice(1))));

export function stated(key) {
  return state.get(key) ?? "";
}

export function statedNumbers(key) {
  return stated(key).split(",").filter(Boolean).map(Number).filter(Number.isFinite);
}

function stateWith(changes) {
  const changed = new URLSearchParams(state);
  for (const [key, value] of Object.entries(changes)) {
    if (String(value ?? "") === "") changed.delete(key);
    else changed.set(key, value);
  }
  return changed;
}

/** Changes the address in place, after a pause, since browsers limit how often. */
export function restate(changes) {
  state = stateWith(changes);
  clearTimeout(stateTimer);
  stateTimer = setTimeout(() => history.replaceState(null, "", `#${state}`), 100);
}

/** Changes the address as a link does, so the view is made anew. */
export function go(changes) {
  clearTimeout(stateTimer);
  history.replaceState(null, "", `#${state}`);
  location.hash = stateWith(changes).toString();
}

export function link(changes, ...children) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
  };
  return element("a", { href: `#${stateWith(changes)}`, onclick }, children);
}

/** `choices` are pairs of a value and its words. */
export function choice(label, key, choices, chosen) {
  const option = ([value, words]) => element("option", { value, selected: value === chosen }, words);
  const onchange = (event) => go({ [key]: event.target.value, focus: "" });
  return element("label", {}, `${label} `, element("select", { id: key, onchange }, choices.map(option)));
}

export function showTip(x, y, ...children) {
  const tip = document.getElementById("tip");
  tip.replaceChildren(...element("div", {}, children).childNodes);
  tip.hidden = false;
  tip.style.left = "0";
  const fitsBelow = y + 18 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(x + 12, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${Math.max(0, fitsBelow ? y + 18 : y - tip.offsetHeight - 8)}px`;
}

export function hideTip() {
  document.getElementById("tip").hidden = true;
}

/** Attributes that show `content()` under the mouse, and at the keyboard's focus. */
export function tipped(content) {
  const onfocus = ({ target }) => {
    const { left, top } = target.getBoundingClientRect();
    showTip(left, top, content());
  };
  const onmousemove = (event) => showTip(event.clientX, event.clientY, content());
  return { tabindex: 0, onfocus, onmousemove, onblur: hideTip, onmouseleave: hideTip };
}

/** Light enough for dark text in both themes. The path's vermilion is left out. */
const TINTS = ["#8ccbf0", "#f0be5c", "#62c7ab", "#efe77f", "#dfa6c6", "#7fa9d6", "#c3c8cf"];

export function tintOf(name) {
  let hash = 0;
  for (let at = 0; at < Math.min(name.length, 200); at++) hash = (hash * 31 + name.charCodeAt(at)) >>> 0;
  return TINTS[hash % TINTS.length];
}
