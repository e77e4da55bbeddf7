// Prints each change of a call's decision. Run `npm install zeromq`, then `node subscriber.mjs`.
import { homedir } from "node:os";
import { Subscriber } from "zeromq";

const home = process.env.STREAMD_HOME ?? `${homedir()}/.local/state/streamd`;
const feed = new Subscriber();
feed.connect(`ipc://${home}/feed.sock`);
feed.subscribe("decision/");

const calls = new Map();

function report(callId, decision, reason) {
  if (calls.get(callId)?.decision !== decision) console.log(`${callId}: ${decision}, ${reason}`);
  clearTimeout(calls.get(callId)?.timer);
  calls.delete(callId);
}

for await (const [, body] of feed) {
  const { call_id, decision, reason, time, valid_for_s, final } = JSON.parse(body);
  // A decision runs out. If no newer one comes, the daemon may be gone: trust nothing.
  const left = Date.parse(time) + 1000 * valid_for_s - Date.now();
  if (left <= 0) continue;
  report(call_id, decision, reason);
  if (!final) calls.set(call_id, { decision, timer: setTimeout(report, left, call_id, "undecided", "stale") });
}
