// The lists of speakers and of the watchlist.

import { ask } from "./api.js";
import { $, make, notice, reporting } from "./page.js";

const PAGE = 100;
const ACTIONS = {
  speakers: (speaker_id) => ({
    "Opt out": [`Erase the voice of ${speaker_id}, and block enrolment?`, "POST", "speakers/-/opt-out", { speaker_id }],
    Delete: [`Erase ${speaker_id}, with any further holders, for good?`, "DELETE", "speakers/-", { speaker_id }],
  }),
  watchlist: (entry_id) => ({
    Remove: [`Erase ${entry_id} from the watchlist?`, "DELETE", "watchlist/-", { entry_id }],
  }),
};

let latest = 0;

export const load = reporting(async (kind, after = "") => {
  const section = $(`#${kind}`), mine = ++latest;
  const found = (await ask("GET", kind, { search: $("input", section).value, after, limit: PAGE }))[kind];
  if (mine !== latest) return; // a later search has overtaken this one
  $("tbody", section)[after ? "append" : "replaceChildren"](...found.map((voice) => row(kind, voice)));
  Object.assign($(".more", section), { hidden: found.length < PAGE, onclick: () => load(kind, found.at(-1).id) });
});

function row(kind, voice) {
  const buttons = Object.entries(ACTIONS[kind](voice.id)).map(([name, [question, ...request]]) => {
    const onclick = reporting(async () => {
      if (!confirm(question)) return;
      await ask(...request);
      notice(`Erased ${voice.id}.`);
      load(kind);
    });
    return make("button", { onclick }, name);
  });
  return make(
    "tr",
    {},
    make("td", { title: voice.id }, voice.id),
    make("td", {}, [voice.status, ...voice.holders.map(({ holder }) => holder)].join(" + ")),
    make("td", { className: "wide" }, voice.enrolled ? `${voice.enrolled.slice(0, 10)}, ${Math.round(voice.speech_s)} s` : "–"),
    make("td", { className: "wide" }, voice.consent ?? voice.note ?? "–"),
    make("td", {}, ...buttons),
  );
}

for (const kind of Object.keys(ACTIONS)) $(`#${kind} input`).oninput = () => load(kind);
