// What a supervisor can do, each with its form. They resolve to whether it was done.

import { ask, download, may, reworded } from "./api.js";
import { dialog } from "./dialog.js";
import { field, make, notice, save } from "./page.js";
import { address, go } from "./route.js";
import { person, quoted } from "./words.js";

const MOST_BYTES = 64 << 20;

/** A button that is disabled without the role, while it works, or for a reason given to `bar`. */
export function action(label, role, work) {
  const element = make("button", { type: "button" }, label);
  let isWorking = false;
  element.bar = (reason = "") => {
    const cause = may(role) ? reason : `This needs the role ${role}.`;
    if (element.title !== cause) Object.assign(element, { disabled: Boolean(cause), title: cause });
    return element;
  };
  element.onclick = async () => {
    if (isWorking) return;
    element.ariaBusy = isWorking = true;
    await Promise.resolve(work()).catch((error) => notice(error.message));
    element.ariaBusy = isWorking = false;
  };
  return element.bar();
}

const text = (label, name, more = {}) => field(label, { name, dir: "auto", maxLength: 256, autocomplete: "off", ...more });
const idField = (label, value) => text(label, "id", { required: true, value: value ?? "" });
const holderField = (value) => text("Holder", "holder", { value: value ?? "", hint: "Only for a further person on a joint account." });
const refusal = (message, choices) => Object.assign(new Error(message), { choices });

const fileFields = (whose) => [
  field("Recording", { name: "file", type: "file", required: true }),
  field(`${whose} channel`, { name: "channel", options: { "": "The file has one voice", 1: "Left", 2: "Right" } }),
];

/** Buttons that put another id in the form, and send it again. */
const otherIds = (form, ids) =>
  Object.fromEntries(
    ids.map((id) => [`Use ${quoted(id)}`, () => {
      form.elements.id.value = id;
      form.requestSubmit();
    }]),
  );

/** `words` has this form's own message for some of the daemon's error codes. */
async function post(path, { file, ...fields }, words = {}) {
  if (file?.size === 0) throw refusal(`${quoted(file.name)} is empty. Choose another recording.`);
  if (file?.size > MOST_BYTES) {
    const size = `${quoted(file.name)} is ${Math.round(file.size / 2 ** 20)} MB, and the most is ${MOST_BYTES >> 20} MB.`;
    throw refusal(`${size} Cut it to a few minutes, or save it as MP3 or FLAC.`);
  }
  try {
    return await ask("POST", path, { ...fields, filename: file?.name }, file);
  } catch (error) {
    error.message = { unknown_call: "This call has ended.", ...words }[error.code] ?? error.message;
    throw error;
  }
}

function stored(what, { speech_s, warning }) {
  notice(reworded(`${what}, from ${speech_s} s of speech${warning ? `, but ${warning}` : ""}`));
}

export const claim = (call_id) =>
  dialog({
    title: "Who does the caller claim to be?",
    fields: [idField("Speaker id")],
    verb: "Claim",
    async send({ id }, form) {
      const { call, similar = [] } = await post("calls/-/claim", { call_id, speaker_id: id, wait: false });
      if (!call || call.final) throw refusal("This call has ended.");
      if (call.reason !== "not_enrolled") return notice(`The call now claims to be ${quoted(id)}.`);
      throw refusal(`The call now claims to be ${quoted(id)}, but no such id is enrolled.`, otherIds(form, similar));
    },
  });

export const addRisk = (call_id) =>
  dialog({
    title: "Add a risk to this call",
    text: "The call loses its accept, and cannot be accepted again.",
    fields: [text("Risk", "risk", { required: true, maxLength: 64, hint: "A short name, such as cloned_voice or sim_swap." })],
    verb: "Add the risk",
    isDangerous: true,
    send: ({ risk }) => post("calls/-/risk", { call_id, risk: risk.trim() }),
  });

export const confirmCaller = ({ call_id, record, speaker_id: id }) =>
  dialog({
    title: `Has the caller proved to be ${quoted(id)}?`,
    text: "Confirm only after a check by other means. The voiceprint then learns from this call, and the account's failed attempts are cleared.",
    verb: "Confirm",
    async send() {
      const { warning } = await post("calls/-/confirm", { call_id, record }, { unknown_call: "Only a call of the last day that claimed an enrolled speaker can be confirmed. One that is in progress is confirmed at the node that has it." });
      notice(reworded(`The caller is confirmed as ${quoted(id)}${warning ? `; ${warning}` : ""}`));
    },
  });

export const enrol = ({ call_id, id, holder, mode = "" } = {}) =>
  dialog({
    title: call_id ? "Enrol from this call" : "Enrol from a file",
    text: call_id && "Only what the caller says from now on is used.",
    fields: [
      idField("Speaker id", id),
      holderField(holder),
      !call_id && fileFields("The caller's"),
      field("If already enrolled", { name: "mode", options: { "": "Change nothing", add: "Add to the voiceprint", replace: "Replace the voiceprint" }, value: mode }),
      text("Consent reference", "consent"),
      text("Reason to override", "override", { hint: "Only if the voice is not accepted, or is on other accounts." }),
    ],
    verb: "Enrol",
    async send({ id, mode, ...rest }) {
      const who = person(id, rest.holder);
      const reply = await post("speakers/-/enroll", { speaker_id: id, call_id, ...(mode && { [mode]: true }), ...rest }, {
        speaker_exists: `${who} is already enrolled. Under “If already enrolled”, choose to add or to replace. For a second person, name a holder.`,
        unknown_speaker: `${who} has no voiceprint to add to. Under “If already enrolled”, choose “Change nothing”.`,
        needs_enrolment: `No speech of ${who} was kept to add to. Choose “Replace the voiceprint”.`,
        consent_required: "This site needs a consent reference for this voice. Fill it in, and try again.",
        opted_out: `${who} has opted out. If they ask to be enrolled, first opt them in on their page.`,
      });
      if (!call_id) stored(`Enrolled ${who}`, reply);
    },
  });

export const watch = ({ call_id, group } = {}) =>
  dialog({
    title: "Add a voice to the watchlist",
    text: "Calls with this voice will be rejected, whoever they claim to be.",
    fields: [
      idField("Name for this voice"),
      !call_id && !group && fileFields("The caller's"),
      field("If the name is taken", { name: "add", options: { "": "Change nothing", true: "This is more of that voice" } }),
      text("Note", "note"),
    ],
    verb: "Add",
    async send({ id, ...rest }, form) {
      const words = { speaker_exists: `${quoted(id)} is on the watchlist already. Choose another name, or “This is more of that voice”.` };
      try {
        const { warning } = await post("watchlist/-", { entry_id: id, call_id, group, careful: true, ...rest }, words);
        notice(reworded(`${quoted(id)} is on the watchlist${warning ? `, but ${warning}` : ""}`));
      } catch (error) {
        if (error.code === "voice_on_other_accounts" && !form.elements.override) {
          form.elements.note.parentElement.after(text("Reason to override", "override", { hint: "Give one to add the voice all the same." }));
        }
        throw error;
      }
    },
  });

export const addAgent = () =>
  dialog({
    title: "Add an agent",
    text: "One of the staff, or a recorded prompt. This voice will never be taken for a customer.",
    fields: [
      idField("Name"),
      fileFields("The agent's"),
      text("Their own account", "speaker_id", { hint: "Only if they are also a customer." }),
      field("If the name is taken", { name: "replace", options: { "": "Change nothing", true: "Replace that agent" } }),
      text("Note", "note"),
    ],
    verb: "Add",
    async send({ id, ...rest }) {
      const words = { speaker_exists: `${quoted(id)} is an agent already. Choose another name, or “Replace that agent”.` };
      stored(`${quoted(id)} is an agent`, await post("agents/-", { name: id, ...rest }, words));
    },
  });

/** With no id, it asks for one, and checks it first: a mistyped id would leave the real voiceprint. */
export function optOut(known = {}) {
  let unenrolled = null;
  return dialog({
    title: known.id ? `Opt out ${person(known.id, known.holder)}?` : "Record an opt-out",
    text: "Their voiceprint and speech are erased for good. They cannot be enrolled or verified until they opt in again.",
    fields: known.id ? [] : [idField("Speaker id"), holderField()],
    verb: "Opt out",
    isDangerous: true,
    async send({ id = known.id, holder = known.holder }, form) {
      const who = person(id, holder);
      if (!known.id && unenrolled !== who) {
        const { speakers } = await ask("GET", "speakers", { search: id, whole: true });
        const enrolled = speakers.filter((each) => each.enrolled || each.holders.length), own = enrolled.find((each) => each.id === id);
        if (!(holder ? own?.holders.some((each) => each.holder === holder) : own?.enrolled)) {
          const anyway = () => {
            unenrolled = who;
            form.requestSubmit();
          };
          const similar = otherIds(form, enrolled.filter((each) => each !== own).map((each) => each.id));
          throw refusal(`No such id is enrolled: ${who}. An opt-out would erase nothing.`, { ...similar, "Record it all the same": anyway });
        }
      }
      const { erased } = await post("speakers/-/opt-out", { speaker_id: id, holder });
      notice(`${who} has opted out, and ${erased ? "their voiceprint was" : "nothing was"} erased.`);
      form.closest("dialog").addEventListener("close", () => go(address("speaker", { id, holder })));
    },
  });
}

/** A change that needs only a yes. `request` is what `ask` is given. */
export const confirmed = ({ request, done, ...question }) =>
  dialog({ isDangerous: true, ...question, send: () => ask(...request).then(() => notice(done)) });

export const exporter = (label, role, name, path, fields) =>
  action(label, role, async () => save(await download(path, fields()), name));
