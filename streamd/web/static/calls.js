// The live calls. Events only mark what has changed, and the page is drawn a few times a second.

import { ask } from "./api.js";
import { $, SIGNS, clock, make, notice, reporting, write } from "./page.js";
import { draw } from "./timeline.js";

const ENDED_MS = 10_000, MOST_MOMENTS = 600;
const WHY = {
  match: "the voice matches",
  mismatch: "it is someone else",
  speaker_changed: "someone else took over",
  watchlist: "on the watchlist",
  stale: "needs new speech",
  no_claim: "nobody is claimed",
  unavailable: "the store cannot be read",
  unknown: "no word from the daemon",
};

const calls = new Map();
let chosen = null;

export const chosenCall = () => chosen?.event;

export function takeDecision(event, expiry) {
  if (!calls.has(event.call_id)) calls.set(event.call_id, newCall());
  const call = Object.assign(calls.get(event.call_id), { event, expiry, isUnknown: false, isDirty: true });
  if (event.seq === 1) call.moments = [];
  if (call === chosen) {
    if (event.audio_s < call.moments.at(-1)?.audio_s) call.moments = []; // a transfer
    call.moments = [...call.moments.slice(-MOST_MOMENTS), event];
  }
}

export function takeEnrolment(event) {
  if (calls.has(event.call_id)) Object.assign(calls.get(event.call_id), { enrolment: event, isDirty: true });
  if (event.state === "enrolled") notice(`Enrolled ${event.speaker_id}${event.warning ? `, but ${event.warning}` : ""}.`);
  if (event.state === "refused") notice(`${event.speaker_id} was not enrolled: ${event.message}`);
}

export function distrustAll() {
  for (const call of calls.values()) call.expiry = Math.min(call.expiry, performance.now());
  render();
}

function newCall() {
  const cells = ["", "", "", "wide", "wide number", "wide number"].map((className) => make("td", { className }));
  const call = { row: make("tr", { tabIndex: 0 }, ...cells), moments: [] };
  cells[0].append(make("span"));
  call.row.onclick = () => choose(call);
  call.row.onkeydown = ({ key }) => key === "Enter" && choose(call);
  $("#call-list tbody").append(call.row);
  return call;
}

const choose = reporting(async (call) => {
  chosen?.row.removeAttribute("aria-current");
  chosen = call;
  $("#call").hidden = !call;
  if (!call) return;
  call.row.setAttribute("aria-current", "true");
  call.moments = [call.event];
  showChosen();
  if (getComputedStyle($("#call")).position === "static") $("#call").scrollIntoView();
  if (call.event.final) return;
  const { timeline } = await ask("GET", "calls/-/timeline", { call_id: call.event.call_id });
  const later = call.moments.filter((moment) => moment.audio_s > timeline.at(-1).audio_s);
  Object.assign(call, { moments: [...timeline, ...later], isDirty: true });
});

/** What may be shown now. A decision that has run out is not, even that of a call that ended. */
function verdict({ event, isUnknown }) {
  if (event.final) return { decision: "ended", why: `ended as ${event.decision}` };
  const { decision, reason } = isUnknown ? { decision: "undecided", reason: "unknown" } : event;
  if (decision === "accept" && event.holder) return { decision, why: `the voice matches ${event.holder}` };
  return { decision, why: (reason === "unusable_audio" && event.message) || (WHY[reason] ?? reason.replaceAll("_", " ")) };
}

function badge(element, decision) {
  element.className = `badge ${decision}`;
  write(element, `${SIGNS[decision] ?? "■"} ${decision}`);
}

const signed = (llr) => (llr > 0 ? "+" : "") + llr.toFixed(1);

function showRow(call) {
  const { event, row } = call, { decision, why } = verdict(call);
  badge(row.cells[0].firstChild, decision);
  const texts = [event.call_id, event.speaker_id ?? "–", why, signed(event.llr), clock(event.audio_s)];
  texts.forEach((text, index) => write(row.cells[index + 1], text));
  const filter = $("#call-filter").value.toLowerCase();
  row.hidden = ![decision, ...texts.slice(0, 3)].some((text) => text.toLowerCase().includes(filter));
}

function showChosen() {
  const { event, enrolment, moments } = chosen, { decision, why } = verdict(chosen);
  write($("#call h2"), event.call_id);
  badge($("#call .badge"), decision);
  write($("#why"), why);
  draw($("#timeline"), moments);
  const facts = {
    "Claims to be": event.speaker_id ?? "nobody",
    ...(event.holder && decision === "accept" && { Holder: event.holder }),
    Speech: `${event.speech_s.toFixed(0)} s of ${event.audio_s.toFixed(0)} s`,
    "Changes of speaker": String(event.speaker_changes),
    "Ever rejected": event.ever_rejected ? "yes" : "no",
    Watchlist: event.watchlist_hit ?? "no hit",
    Profile: event.profile,
  };
  const pairs = Object.entries(facts).map(([name, text]) => [make("dt", {}, name), make("dd", {}, text)]);
  $("#call dl").replaceChildren(...pairs.flat());
  $("#enrolment").hidden = !enrolment;
  if (enrolment) {
    $("#enrolment progress").value = enrolment.speech_s / enrolment.needed_s;
    write($("#enrolment span"), `${enrolment.speaker_id}: ${enrolment.message ?? enrolment.state}`);
  }
}

function render() {
  const now = performance.now(), counts = { accept: 0, reject: 0, undecided: 0, ended: 0 };
  for (const [id, call] of calls) {
    if (now >= call.expiry && !call.isUnknown) call.isUnknown = call.isDirty = true;
    if (now > call.expiry + ENDED_MS && call !== chosen) {
      call.row.remove();
      calls.delete(id);
      continue;
    }
    if (call.isDirty) showRow(call);
    if (call.isDirty && call === chosen) showChosen();
    call.isDirty = false;
    counts[verdict(call).decision] += 1;
  }
  write($("#counts"), `✓ ${counts.accept} accepted · ✕ ${counts.reject} rejected · ? ${counts.undecided} undecided`);
}

setInterval(render, 200);
document.addEventListener("visibilitychange", render); // a hidden tab's timers are slowed
$("#call-filter").oninput = () => calls.forEach(showRow);
$("#close-call").onclick = () => choose(null);
$("#identify").onclick = reporting(async () => {
  const { identification: found } = await ask("POST", "identify", { call_id: chosen.event.call_id });
  notice(found.speaker_id ? `This is ${found.holder ? `${found.holder} of ` : ""}${found.speaker_id}.` : `None of ${found.searched} speakers matches well enough.`);
});
