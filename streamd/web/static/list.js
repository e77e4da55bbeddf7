// A table that is loaded a page at a time, and the filters above it.

import { button, field, fill, make } from "./page.js";
import { amend, place, restoreScroll, step } from "./route.js";

const PAGE = 50, TYPING_MS = 200;

export function table(columns, items, onRow = () => {}) {
  const row = (item) => {
    const cells = Object.entries(columns).map(([name, show]) => make("td", { "data-name": name }, show(item)));
    const element = make("tr", {}, cells);
    onRow(element, item);
    return element;
  };
  const head = make("tr", {}, Object.keys(columns).map((name) => make("th", {}, name)));
  return make("table.rows", {}, make("thead", {}, head), make("tbody", {}, items.map(row)));
}

/** Shows in `element` what `build` comes to, or else why it failed. Only the latest load counts. */
export function loader(element, build) {
  let latest = 0;
  return async function load() {
    const mine = ++latest;
    element.ariaBusy = true;
    const content = await build().catch((error) => {
      const again = ["no_daemon", "store", "internal", "rate_limited"].includes(error.code);
      if (!error.code) reportError(error);
      return make("div.empty", { role: "alert" }, make("p.error", {}, error.message), again && button("Try again", load));
    });
    if (mine !== latest) return;
    const hadFocus = element.contains(document.activeElement);
    fill(element, content).ariaBusy = false;
    if (hadFocus) element.focus();
    if (element.isConnected) restoreScroll();
  };
}

/**
 * `fetch` is given `after` and `limit`, and returns items, with `empty` to show if there are none.
 * `cursor` gives an item's key. The keys that led to this page are in the address, under `param`.
 */
export function pagedList({ columns, fetch, cursor, onRow, param = "after", size = PAGE, without = [] }) {
  for (const name of without) delete columns[name];
  const element = make("div.list", { tabIndex: -1 });
  const load = loader(element, async () => {
    const trail = place().params[param]?.split("\n") ?? [];
    const { items, empty } = await fetch({ after: trail.at(-1), limit: size + 1 });
    const shown = items.slice(0, size);
    const turn = (label, keys, disabled) =>
      Object.assign(button(label, () => step({ [param]: keys().join("\n") })), { disabled });
    const pager = make(
      "div.bar.pager",
      {},
      turn("Previous", () => trail.slice(0, -1), !trail.length),
      make("span.quiet", {}, `Page ${trail.length + 1}`),
      turn("Next", () => [...trail, cursor(shown.at(-1))], items.length <= size),
    );
    return [shown.length ? table(columns, shown, onRow) : make("p.empty", {}, empty), (trail.length > 0 || items.length > size) && pager];
  });
  let loadedFor = null;
  /** Loads only if the page or these filters have changed. */
  const update = (...filters) => {
    const key = JSON.stringify([place().params[param], filters]);
    if (key !== loadedFor) load();
    loadedFor = key;
  };
  return { element, load, update };
}

/** `fields` has the label and properties of each param. A change goes back to the first page. */
export function filters(fields, changed) {
  const labels = Object.entries(fields).map(([name, { label, ...rest }]) => field(label, { name, ...rest }));
  const form = make("form.filters", { role: "search", onsubmit: (event) => event.preventDefault() }, labels);
  let timer;
  form.oninput = () => {
    amend({ ...Object.fromEntries(new FormData(form)), after: "" });
    clearTimeout(timer);
    timer = setTimeout(() => form.isConnected && changed(place().params), TYPING_MS);
  };
  const set = (params) => {
    for (const control of form.elements) {
      const value = params[control.name] ?? "";
      if (control.options && ![...control.options].some((option) => option.value === value)) control.add(new Option(value));
      if (control.value !== value) control.value = value;
    }
  };
  return { element: form, set };
}
