// The page of one account: each person on it, its calls, and who has looked at it.

import { action, confirmed, enrol, exporter, optOut } from "./actions.js";
import { ask } from "./api.js";
import { LOOKS, entryList } from "./audit.js";
import { beside } from "./call.js";
import { callList } from "./history.js";
import { loader } from "./list.js";
import { facts, fill, heading, make } from "./page.js";
import { address, callLink, go, link, place } from "./route.js";
import { note, speech, status } from "./voices.js";
import { counted, idText, isTag, person, quoted, time } from "./words.js";

export function speakerPage() {
  const id = () => place().params.id ?? "", column = make("div.stack", { id: "speaker" }), split = beside(column);
  const title = make("span"), people = make("div", { tabIndex: -1 }), whole = make("span");
  const calls = callList(split, () => ({ speaker_id: id() }), { param: "calls", size: 10 });
  const looks = entryList(() => ({ speaker_id: id(), action: LOOKS }), { param: "looks", size: 10, without: ["About", "Details"] });
  const changing = (label, work) => action(label, "manage", async () => (await work()) && load());

  const load = loader(people, async () => {
    const { holder } = place().params, show = (name) => recordOf(id(), name);
    const account = await show(), found = [account, ...account.holders];
    // Holders who have opted out are not listed with the account, and are found only by name.
    const { audit } = await ask("GET", "audit", { speaker_id: id(), action: "opt_out" });
    for (const name of new Set([holder, ...audit.map((entry) => entry.holder)])) {
      const other = name && !isTag(name) && !found.some((each) => each.holder === name) && (await show(name));
      if (other && (name === holder || other.status === "opted_out")) found.push(other);
    }
    return [found.map((each) => personSection(each, changing)), make("div.actions", {}, accountActions(id(), changing))];
  });
  column.append(
    make("section.card", {}, heading(title, link("speakers", {}, "All speakers")), people),
    make("section.card", {}, heading("Calls"), calls.element),
    make("section.card", {}, heading("Who looked", whole), looks.element),
  );

  let shown = null;

  function update(params) {
    const key = JSON.stringify([id(), params.holder]), isSame = key === shown;
    shown = key;
    fill(title, idText(id()));
    fill(whole, link("audit", { speaker_id: id(), exact: id() }, "All entries"));
    // The panel and the pagers change the address too, and are no new look at the record.
    (isSame ? Promise.resolve() : load()).then(() => column.isConnected && looks.update(id()));
    calls.update(id());
    split.update(params);
  }

  return { element: split.element, update, tick: split.tick };
}

async function recordOf(id, holder) {
  try {
    return (await ask("GET", "speakers/-", { speaker_id: id, holder })).speaker;
  } catch (error) {
    if (error.code !== "unknown_speaker") throw error;
    return { id, holder, status: "not_enrolled", holders: [], note: error.message };
  }
}

function personSection(record, changing) {
  const { id, holder } = record, who = person(id, holder), own = { speaker_id: id, holder };
  const isEnrolled = record.status === "enrolled", learnt = record.learnt ?? [];
  const lessons = learnt.map((each) =>
    make("div", {}, callLink(each.call_id), make("span.quiet", {}, `: ${speech(each)}, ${each.confirmed ? "confirmed" : "accepted"}, `, time(each.time))),
  );
  const held = {
    enrolled: `A voiceprint from ${speech(record)} of speech${record.has_speech ? ", and the speech itself" : ", but no audio"}`,
    needs_enrolment: "A voiceprint that the present models cannot use",
    opted_out: "No voice: only the fact of the opt-out",
  };
  const actions = record.status === "opted_out"
    ? [changing("Opt in…", () => confirmed({
        title: `Has ${who} asked to opt in?`,
        text: "They can then be enrolled again. Their old voiceprint does not come back.",
        verb: "Opt in",
        isDangerous: false,
        request: ["POST", "speakers/-/opt-in", own],
        done: `${who} may be enrolled again.`,
      }))]
    : [
        changing(isEnrolled ? "Add or replace speech…" : "Enrol…", () => enrol({ id, holder, mode: isEnrolled ? "add" : "" })),
        changing("Undo learning…", () => confirmed({
          title: `Undo what ${who}'s voiceprint has learnt?`,
          text: "It goes back to the enrolment alone.",
          verb: "Undo",
          request: ["POST", "speakers/-/unlearn", own],
          done: `The voiceprint of ${who} is as it was enrolled.`,
        })).bar(learnt.length ? "" : "Nothing has been learnt."),
        changing("Opt out…", () => optOut({ id, holder })),
      ];
  const erase = holder && changing("Delete this holder…", () => confirmed({
    title: `Erase ${who} for good?`,
    verb: "Erase",
    request: ["DELETE", "speakers/-", own],
    done: `Erased ${who}.`,
  }));
  return make("section.person", {},
    make("h3", {}, holder ? ["Holder ", idText(holder)] : "First holder", " ", status(record)),
    make("dl", {}, facts({
      Held: held[record.status] ?? "No voice",
      Consent: record.enrolled && (note(record.consent) ?? "no reference"),
      Enrolled: record.enrolled && [time(record.enrolled), record.call_id && [" from call ", callLink(record.call_id)]],
      "Last used": time(record.last_used),
      Expires: time(record.expires),
      Learnt: isEnrolled && (lessons.length ? [`From ${counted(lessons.length, "call")}`, lessons] : "nothing yet"),
      "Failed attempts": !holder && record.failed_attempts && `${record.failed_attempts} in the last day`,
      Note: note(record.note),
    })),
    make("div.actions", {}, actions, exporter("Export", "manage", `${holder ?? id}.json`, "speakers/-/export", () => own), erase),
  );
}

const accountActions = (id, changing) => [
  changing("Add a holder…", () => enrol({ id })),
  action("Delete the account…", "manage", async () => {
    const isDone = await confirmed({
      title: `Erase ${quoted(id)} for good?`,
      text: "All its holders' voices are erased, and its name is taken out of the records of calls and the audit trail. An opt-out stays.",
      verb: "Erase",
      request: ["DELETE", "speakers/-", { speaker_id: id }],
      done: `Erased ${quoted(id)}.`,
    });
    if (isDone) go(address("speakers"));
  }),
];
