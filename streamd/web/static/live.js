// What the feed has said about the calls in progress, and about those that have just ended.

import { reworded } from "./api.js";
import { notice } from "./page.js";
import { ENDINGS, INTERRUPTIONS, OUTCOMES, person, why } from "./words.js";

const ENDED_MS = 600_000, MOST_ENDED = 100, CATCH_UP_MS = 3000;

/** By call id. A transfer keeps its entry, and a new call under an old id gets a new one. */
export const calls = new Map();
export const daemon = { heartbeat: null, since: null };

export const hasEnded = (call) => call.event.final || Boolean(call.gone);

export function take(event, expiry) {
  if (event.type === "decision") takeDecision(event, expiry);
  if (event.type === "enrolment") takeEnrolment(event);
  if (event.type !== "heartbeat") return;
  if (daemon.heartbeat && daemon.heartbeat.started !== event.started) {
    for (const call of calls.values()) if (!hasEnded(call)) change(call, { gone: "cut_off", endedAt: performance.now() });
  }
  daemon.heartbeat = event;
  daemon.since ??= performance.now();
}

export function lose() {
  daemon.since = null;
  for (const call of calls.values()) {
    call.expiry = Math.min(call.expiry, performance.now());
    if (call.enrolment?.state !== "listening") continue;
    const message = "contact with the daemon was lost; check the speaker's page, and start again";
    change(call, { enrolment: { ...call.enrolment, state: "failed", message } });
  }
}

/** Withdraws the decisions that have run out, and forgets calls that ended long ago. */
export function age() {
  const now = performance.now(), ended = [];
  for (const call of calls.values()) {
    if (hasEnded(call)) ended.push(call);
    else if (now >= call.expiry && !call.isUnknown) change(call, { isUnknown: true });
    else if (daemon.since && call.heardAt < daemon.since && now > daemon.since + CATCH_UP_MS) {
      change(call, { gone: "ended", endedAt: now });
    }
  }
  ended.sort((a, b) => b.endedAt - a.endedAt).forEach((call, newer) => {
    if (newer >= MOST_ENDED || now > call.endedAt + ENDED_MS) calls.delete(call.event.call_id);
  });
}

/** What may be shown now. A decision that has run out is not, nor that of a call that has ended. */
export function verdict({ event, isUnknown, gone }) {
  const ending = gone ?? event.summary?.ended_by;
  if (INTERRUPTIONS.includes(ending)) return { kind: "cut_off", why: ENDINGS[ending] };
  if (gone) return { kind: "ended", why: "while there was no contact" };
  if (ending) return { kind: "ended", why: `${OUTCOMES[event.decision]}: ${why(event)}` };
  if (isUnknown) return { kind: "undecided", why: "cut off from the daemon" };
  return { kind: event.decision, why: why(event) };
}

export function change(call, fields) {
  Object.assign(call, fields).version += 1;
}

function takeDecision(event, expiry) {
  let call = calls.get(event.call_id);
  if (!call || call.gone === "cut_off" || event.seq < call.event.seq || (call.event.final && event.seq === 1)) {
    calls.set(event.call_id, (call = { version: 0 }));
  }
  const now = performance.now();
  change(call, { event, expiry, heardAt: now, endedAt: now, isUnknown: false, gone: null });
}

function takeEnrolment(event) {
  if (calls.has(event.call_id)) change(calls.get(event.call_id), { enrolment: event });
  const who = person(event.speaker_id, event.holder);
  if (event.state === "enrolled") notice(reworded(`Enrolled ${who}${event.warning ? `, but ${event.warning}` : ""}`));
  if (event.state === "refused") notice(reworded(`${who} was not enrolled: ${event.message}`));
}
