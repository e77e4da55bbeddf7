// Requests to the daemon, and its stream of events.

import { sentence } from "./words.js";

export const session = { key: null, onRefused: () => {} };

export const may = (role) => [role, "manage"].includes(session.key.role) || role === "read";

const authorised = () => ({ Authorization: `Bearer ${sessionStorage.token}` });

const FLAGS = { replace: "“Replace”", add: "“Add”", holder: "a holder's name", consent: "the field above", override: "an override", speaker: "their own account" };

/** The daemon's messages are also for its commands, and may name their flags. */
export const reworded = (message) =>
  sentence(message.replace(/(?<=[ (])--(replace|add|holder|consent|override|speaker)\b( [A-Z]+\b)?/g, (_, flag) => FLAGS[flag]));

const failure = (code, message) => Object.assign(new Error(message), { code });

async function send(method, path, fields, body, read) {
  const given = Object.entries(fields).filter(([, value]) => value !== undefined && value !== null && value !== "");
  let response, reply;
  try {
    // Ids go in the query, since a browser takes "." or ".." in a path for a folder.
    const signal = AbortSignal.timeout(method === "GET" && !fields.format ? 15_000 : 600_000);
    response = await fetch(`v1/${path}?${new URLSearchParams(given)}`, { method, body, signal, headers: authorised() });
    if (response.ok) return await response[read]();
    reply = await response.json();
  } catch {
    const cause = response?.ok === false ? `The server in between answered ${response.status}.` : "The daemon does not answer.";
    throw failure("no_daemon", method === "GET" ? cause : `${cause} Check whether the change was made before you try again.`);
  }
  if (response.status === 401) session.onRefused();
  throw failure(reply.error, reworded(reply.error === "store" ? `the store is not available: ${reply.message}` : reply.message));
}

export const ask = (method, path, fields = {}, body = undefined) => send(method, path, fields, body, "json");

export const download = (path, fields) => send("GET", path, fields, undefined, "blob");

/** Gives each event to `take`, with the moment it runs out, and calls `lose` when contact is lost. */
export async function follow(take, lose) {
  for (;;) {
    const stop = new AbortController();
    let timer = setTimeout(() => stop.abort(), 5000);
    try {
      const response = await fetch("v1/events", { headers: authorised(), signal: stop.signal });
      if (response.status === 401) return session.onRefused();
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let rest = "";
      let offset = Infinity; // of our clock from the daemon's; an event may have waited on its way
      for (let read; !(read = await reader.read()).done; ) {
        const messages = (rest + read.value).split("\n\n");
        rest = messages.pop();
        for (const message of messages) {
          const event = JSON.parse(message.slice("data: ".length));
          offset = Math.min(offset, performance.now() - Date.parse(event.time));
          const expiry = Date.parse(event.time) + offset + 1000 * event.valid_for_s;
          if (event.type === "heartbeat") {
            clearTimeout(timer);
            timer = setTimeout(() => stop.abort(), expiry - performance.now());
          }
          take(event, expiry);
        }
      }
    } catch (error) {
      console.debug(error);
    }
    clearTimeout(timer);
    lose();
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}
