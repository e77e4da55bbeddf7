// The page that searches the audit trail.

import { ask } from "./api.js";
import { CALL_FILTERS, downloads, searchFields } from "./history.js";
import { filters, pagedList } from "./list.js";
import { heading, make } from "./page.js";
import { callLink, place, speakerLink } from "./route.js";
import { idText, spaced, time } from "./words.js";

export const LOOKS = "view,view_call,view_calls,export";
const ACTIONS = {
  "": "any",
  [LOOKS]: "views and exports",
  call: "calls",
  "enroll,add,replace,refuse": "enrolments",
  "opt_out,opt_in": "opt-outs and opt-ins",
  "delete,expire": "erasures",
  "watch,unwatch": "the watchlist",
};

export const entryList = (fields, more = {}) =>
  pagedList({
    columns: {
      Time: (entry) => time(entry.time),
      Action: ({ action }) => spaced(action),
      By: ({ actor }) => make("bdi", {}, actor),
      About: ({ speaker_id, holder, other_id }) => [speakerLink(speaker_id), [holder, other_id].filter(Boolean).map((name) => make("div", {}, idText(name)))],
      Call: ({ call_id }) => callLink(call_id),
      Details: ({ outcome, note }) => [outcome, note].filter(Boolean).map((text) => make("div", { dir: "auto" }, text)),
    },
    cursor: ({ entry }) => entry,
    async fetch(page) {
      const { audit } = await ask("GET", "audit", { ...fields(), ...page, newest_first: true });
      return { items: audit, empty: "No entries match." };
    },
    ...more,
  });

export function auditPage() {
  const fields = () => ({ ...searchFields(place().params), action: place().params.action });
  const { in_progress: _, ...options } = CALL_FILTERS.outcome.options, list = entryList(fields);
  const form = filters({ ...CALL_FILTERS, outcome: { label: "Outcome", options }, action: { label: "Action", options: ACTIONS } }, () => list.update(fields()));
  const title = heading("Audit trail", downloads("audit", "audit", "audit", fields));

  function update(params) {
    form.set(params);
    list.update(fields());
  }

  return { element: make("section.card", { id: "audit" }, title, form.element, list.element), update };
}
