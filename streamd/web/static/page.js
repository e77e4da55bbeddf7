// Builds elements. Text only ever goes in as text.

export const $ = (selector, root = document) => root.querySelector(selector);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

let timer;

export function notice(text) {
  Object.assign($("#notice"), { textContent: text, hidden: false });
  clearTimeout(timer);
  timer = setTimeout(() => ($("#notice").hidden = true), 8000);
}

export const reporting = (work) => (...given) => work(...given).catch((error) => notice(error.message));

export const clock = (seconds) =>
  `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

export const SIGNS = { accept: "✓", reject: "✕", undecided: "?" };
