// One dialog serves every form: each shows the fields that it needs.

import { ask } from "./api.js";
import { $, notice } from "./page.js";

const dialog = $("dialog"), form = $("form", dialog);

const FORMS = {
  claim: {
    title: "Who does the caller claim to be?",
    fields: () => [],
    send: ({ id, call_id }) => ask("POST", "calls/-/claim", { call_id, speaker_id: id }),
  },
  enrol: {
    title: "Enrol a speaker",
    fields: (call) => ["holder", "mode", "consent", ...(call ? [] : ["file", "channel"]), "override"],
    send: ({ id, mode, file, ...rest }) =>
      ask("POST", "speakers/-/enroll", { speaker_id: id, [mode]: Boolean(mode), ...rest }, file),
  },
  watch: {
    title: "Add a voice to the watchlist",
    fields: (call) => ["note", ...(call ? [] : ["file", "channel"])],
    send: ({ id, file, ...rest }) => ask("POST", "watchlist/-", { entry_id: id, ...rest }, file),
  },
  optout: {
    title: "Erase this person's voice, and block enrolment",
    fields: () => [],
    send: ({ id }) => ask("POST", "speakers/-/opt-out", { speaker_id: id }),
  },
};

export function open(name, call, then) {
  const { title, fields, send } = FORMS[name], shown = ["id", ...fields(call)];
  form.reset();
  $("h2", form).textContent = title;
  $(".error", form).textContent = "";
  for (const input of form.querySelectorAll("[name]")) {
    input.disabled = input.parentElement.hidden = !shown.includes(input.name);
  }
  if (name === "enrol") $("[name=id]", form).value = call?.speaker_id ?? "";
  form.onsubmit = async (event) => {
    event.preventDefault();
    const given = Object.fromEntries(new FormData(form)), button = $(".primary", form);
    button.disabled = true;
    try {
      const reply = await send({ ...given, call_id: call?.call_id, filename: given.file?.name });
      dialog.close();
      const warning = reply.warning ? `, but ${reply.warning}` : "";
      notice(reply.speech_s ? `Stored ${given.id} from ${reply.speech_s} s of speech${warning}.` : reply.enrolment ? "Listening." : "Done.");
      then();
    } catch (error) {
      $(".error", form).textContent = error.message;
    }
    button.disabled = false;
  };
  dialog.showModal();
}

$("#cancel").onclick = () => dialog.close();
