// The place is in the address, as in "#history?outcome=reject", so that reload and Back keep it.

import { make } from "./page.js";
import { idText, isTag } from "./words.js";

export function place() {
  const [, page, query] = location.hash.match(/^#?([^?]*)\??(.*)/s);
  return { page, params: Object.fromEntries(new URLSearchParams(query)) };
}

export function address(page, params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return `#${page}${query && `?${query}`}`;
}

const amended = (changes) => address(place().page, { ...place().params, ...changes });

const noteScroll = () => history.replaceState({ ...history.state, scroll: scrollY }, "");

export function go(to) {
  noteScroll();
  history.pushState(null, "", to);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** Changes some of this page's params, as a step that Back undoes. */
export const step = (changes) => go(amended(changes));

/** Notes a change that the page has shown already. */
export const amend = (changes) => history.replaceState(history.state, "", amended(changes));

/** For when a page has its content again. */
export function restoreScroll() {
  if (history.state?.scroll) scrollTo(0, history.state.scroll);
  history.replaceState(null, "");
}

export const link = (page, params, ...content) => make("a", { href: address(page, params) }, content);

export const speakerLink = (id) => id && (isTag(id) ? idText(id) : link("speaker", { id }, idText(id)));

export const callLink = (call) => call && link("history", { call_id: call, exact: call, call }, idText(call));

history.scrollRestoration = "manual";
addEventListener("beforeunload", noteScroll);
addEventListener("click", (event) => {
  const to = event.target.closest("a[href^='#']");
  if (!to || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(to.hash);
});
