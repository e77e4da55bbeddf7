// The page that searches the records of calls.

import { exporter } from "./actions.js";
import { ask } from "./api.js";
import { beside } from "./call.js";
import { filters, pagedList } from "./list.js";
import { heading, make } from "./page.js";
import { link, place, speakerLink } from "./route.js";
import { ENDINGS, OUTCOMES, RISKS, badge, clock, concerns, idText, marks, midnight, time, why, zone } from "./words.js";

/** The audit trail has these too. */
export const CALL_FILTERS = {
  call_id: { label: "Call id", type: "search" },
  speaker_id: { label: "Speaker id", type: "search" },
  from: { label: `From (${zone()})`, type: "date" },
  to: { label: `To (${zone()})`, type: "date" },
  outcome: { label: "Outcome", options: { "": "any", ...OUTCOMES } },
  risk: { label: "Risk", options: { "": "with or without", any: "any risk", ...RISKS } },
};

/** A pasted id often brings a space along. `exact` is for ids that really have one. */
export function searchFields({ call_id, speaker_id, exact, from, to, outcome, risk }) {
  const tidy = (id) => (id === exact ? id : id?.trim());
  return { call_id: tidy(call_id), speaker_id: tidy(speaker_id), since: from && midnight(from), until: to && midnight(to, 1), outcome, risk };
}

export const downloads = (role, name, path, fields) =>
  make("div.actions", {}, ["csv", "json"].map((format) =>
    exporter(`Export ${format.toUpperCase()}`, role, `${name}.${format}`, path, () => ({ ...fields(), format })),
  ));

/** Calls that match `fields()`, which open in the panel of `split`. */
export function callList(split, fields, more = {}) {
  return pagedList({
    columns: {
      Outcome: ({ outcome }) => badge(outcome),
      Started: ({ started }) => time(started),
      Call: ({ call_id }) => idText(call_id),
      "Claims to be": ({ speaker_id }) => speakerLink(speaker_id) ?? make("span.quiet", {}, "nobody"),
      Why: (call) => [make("span.why", {}, call.outcome === "cut_off" ? ENDINGS[call.ended_by] : call.ended && why(call)), marks(concerns(call))],
      Length: ({ audio_s }) => clock(audio_s),
    },
    cursor: ({ record }) => record,
    onRow(row, { call_id, record }) {
      row.tabIndex = 0;
      split.opens(row, { call: call_id, record });
    },
    async fetch(page) {
      const { call_records, similar = [] } = await ask("GET", "history", { ...fields(), ...page });
      const others = similar.map((id) => [" ", link("history", { speaker_id: id, exact: id }, "Try ", idText(id), ".")]);
      const empty = Object.values(fields()).some(Boolean) ? "No recorded calls match." : "No calls have been recorded yet.";
      return { items: call_records, empty: [empty, others] };
    },
    ...more,
  });
}

export function historyPage() {
  const fields = () => searchFields(place().params), card = make("section.card", { id: "history" });
  const split = beside(card), list = callList(split, fields);
  const form = filters(CALL_FILTERS, () => list.update(fields()));
  card.append(heading("History", downloads("read", "calls", "history", fields)), form.element, list.element);

  function update(params) {
    form.set(params);
    list.update(fields());
    split.update(params);
  }

  return { element: split.element, update, tick: split.tick };
}
