// The pages that list stored voices: speakers, agents and the watchlist.

import { action, addAgent, confirmed, enrol, exporter, optOut, watch } from "./actions.js";
import { ask } from "./api.js";
import { filters, pagedList } from "./list.js";
import { heading, make } from "./page.js";
import { callLink, link, place, speakerLink } from "./route.js";
import { badge, idText, quoted, spaced, time } from "./words.js";

export const status = (voice) => badge(voice.status, spaced(voice.status));
export const speech = ({ speech_s }) => speech_s && `${Math.round(speech_s)} s`;
export const note = (text) => text && make("bdi", {}, text);
const named = (voice) => [idText(voice.id), voice.status === "needs_enrolment" && [" ", status(voice)]];

/** `build` is given a function that makes actions, after which the list is loaded again. */
function voicesPage(kind, title, build) {
  const changing = (label, work) => action(label, "manage", async () => (await work()) && list.load());
  const { columns, actions, about, none, unmatched = "None match." } = build(changing);
  const list = pagedList({
    columns,
    cursor: ({ id }) => id,
    async fetch(page) {
      const { search } = place().params;
      return { items: (await ask("GET", kind, { search, ...page }))[kind], empty: search ? unmatched : none };
    },
  });
  const form = filters({ search: { label: `Search ${title.toLowerCase()}`, type: "search", placeholder: "A part of the id" } }, ({ search }) => list.update(search));
  const element = make("section.card", { id: kind }, heading(title, make("div.actions", {}, actions)), make("p.quiet", {}, about), form.element, list.element);

  function update(params) {
    form.set(params);
    list.update(params.search);
  }

  return { element, update };
}

export const speakersPage = () =>
  voicesPage("speakers", "Speakers", (changing) => ({
    about: ["People who have opted out are found by their whole id, or ", link("audit", { action: "opt_out,opt_in" }, "in the audit trail"), "."],
    none: "Nobody is enrolled yet.",
    unmatched: "No speakers match.",
    actions: [changing("Enrol from a file…", enrol), action("Record an opt-out…", "manage", optOut)],
    columns: {
      Speaker: ({ id }) => speakerLink(id),
      Status: status,
      Holders: ({ holders }) => holders.map(({ holder }) => make("div", {}, idText(holder))),
      Enrolled: ({ enrolled }) => time(enrolled),
      Speech: speech,
      Consent: ({ consent }) => note(consent),
    },
  }));

export const agentsPage = () =>
  voicesPage("agents", "Agents", (changing) => ({
    about: "Staff and recorded prompts. Their voices are never taken for a customer's.",
    none: "There are no agents yet.",
    actions: [changing("Add an agent…", addAgent)],
    columns: {
      Agent: named,
      "Own account": ({ speaker_id }) => speakerLink(speaker_id),
      Added: ({ enrolled }) => time(enrolled),
      Speech: speech,
      Note: (agent) => note(agent.note),
      Actions: ({ id }) => make("div.actions", {},
        exporter("Export", "manage", `${id}.json`, "agents/-/export", () => ({ name: id })),
        changing("Remove…", () => confirmed({
          title: `Erase the agent ${quoted(id)}?`,
          text: "Their voiceprint and speech are erased for good.",
          verb: "Erase",
          request: ["DELETE", "agents/-", { name: id }],
          done: `Erased the agent ${quoted(id)}.`,
        })),
      ),
    },
  }));

export const watchlistPage = () =>
  voicesPage("watchlist", "Watchlist", (changing) => ({
    about: "Every call is checked against these voices, and rejected if one of them speaks.",
    none: "The watchlist is empty.",
    actions: [changing("Add from a file…", watch)],
    columns: {
      Voice: named,
      Added: ({ enrolled }) => time(enrolled),
      "From call": ({ call_id }) => callLink(call_id),
      Speech: speech,
      Note: (voice) => note(voice.note),
      Actions: ({ id }) => changing("Remove…", () => confirmed({
        title: `Erase ${quoted(id)} from the watchlist?`,
        verb: "Erase",
        request: ["DELETE", "watchlist/-", { entry_id: id }],
        done: `Erased ${quoted(id)} from the watchlist.`,
      })),
    },
  }));
