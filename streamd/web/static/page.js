// Builds elements. Text only ever goes in as text.

export const $ = (selector, root = document) => root.querySelector(selector);

/** `tag` may end in classes, as in "div.card". Children that are null or false are left out. */
export function make(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-")) element.setAttribute(key, value);
    else element[key] = value;
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Rebuilds an element only when `state` has changed, so that focus and selections survive. */
export function refill(element, state, build) {
  const key = JSON.stringify(state);
  if (element.builtFor !== key) fill(element, build());
  element.builtFor = key;
}

/** A list of names and values, less those that have no value. */
export const facts = (values) =>
  Object.entries(values)
    .filter(([, value]) => value)
    .map(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]);

export const heading = (title, ...rest) => make("div.bar", {}, make("h2", { tabIndex: -1 }, title), rest);

export const button = (label, onclick) => make("button", { type: "button", onclick }, label);

export function field(label, properties) {
  const { options, hint, ...rest } = properties;
  const choices = Object.entries(options ?? {})
    .sort(([a], [b]) => Boolean(a) - Boolean(b)) // an object lists its numbers before ""
    .map(([value, text]) => make("option", { value }, text));
  const control = Object.assign(make(options ? "select" : "input", {}, choices), rest);
  const parts = [make("span", {}, label), control, hint && make("small", {}, hint)];
  return make("label", {}, parts);
}

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

let timer;

export function notice(text) {
  $("#notice").textContent = text;
  clearTimeout(timer);
  timer = setTimeout(() => ($("#notice").textContent = ""), 4000 + 50 * text.length);
}
