// How the daemon's values are put to people.

import { make } from "./page.js";

const REASONS = {
  match: "the voice matches",
  mismatch: "it is someone else",
  speaker_changed: "someone else took over",
  watchlist: "on the watchlist",
  replay: "a recording is being played",
  stale: "needs new speech",
  no_claim: "nobody is claimed",
  not_enrolled: "that id is not enrolled",
  unavailable: "the store cannot be read",
  risk: "another system reported a risk",
  too_many_attempts: "too many failed attempts",
  enrolled_this_call: "enrolled during this call",
};
export const ENDINGS = {
  end: "closed by a request",
  sender_gone: "its sender went away",
  stream_closed: "the switch closed its stream",
  idle: "its stream went silent",
  malformed: "the switch sent bad input",
  too_long: "it went on too long",
  overloaded: "the daemon was overloaded",
  shutdown: "the daemon was stopped",
  error: "scoring failed",
  cut_off: "the daemon died",
};
export const INTERRUPTIONS = ["overloaded", "shutdown", "error", "cut_off"];
export const OUTCOMES = {
  accept: "accepted",
  reject: "rejected",
  undecided: "undecided",
  cut_off: "cut off",
  in_progress: "in progress",
};
export const RISKS = {
  replay: "replay",
  repeated_attempts: "repeated attempts",
  voice_on_other_accounts: "voice on other accounts",
  watchlist: "watchlist",
  rejected_earlier: "rejected earlier",
};
export const SIGNS = { accept: "✓", reject: "✕", undecided: "?", cut_off: "⚠", in_progress: "…", ended: "■" };

export const spaced = (name) => name.replaceAll("_", " ");
export const riskName = (risk) => (Object.hasOwn(RISKS, risk) ? RISKS[risk] : risk);
export const sentence = (text) => text.replace(/^\p{Ll}/u, (first) => first.toUpperCase()).replace(/(?<![.?])$/, ".");
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
export const signed = (llr) => (llr > 0 ? "+" : "") + llr.toFixed(1);
export const percent = (share) => `${+(100 * share).toPrecision(3)}%`;
export const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();

export const clock = (seconds) =>
  `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

/** An id with its outer spaces and unseen characters made visible, so that no two look alike. */
export const visible = (id) =>
  id
    .replace(/^ +| +$| {2,}/g, (spaces) => "␣".repeat(spaces.length))
    .replace(/(?![ \u200c\u200d])[\p{Z}\p{Cf}]/gu, (sign) => `‹${sign.codePointAt(0).toString(16)}›`);

export const isTag = (id) => /^~[0-9a-f]{32}$/.test(id);
export const quoted = (id) => `“\u2068${visible(id)}\u2069”`;
export const person = (id, holder) => (holder ? `${quoted(holder)} of ${quoted(id)}` : quoted(id));
export const idText = (id) => (isTag(id) ? make("i.quiet", {}, "erased") : make("bdi", {}, visible(id)));

const DATE = { year: "numeric", month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
const TIMES = new Intl.DateTimeFormat(undefined, { ...DATE, second: "2-digit", hourCycle: "h23", timeZoneName: "short" });

export const time = (text) => text && make("time", { dateTime: text }, TIMES.format(new Date(text)));

export const zone = (date = new Date()) =>
  TIMES.formatToParts(date).find(({ type }) => type === "timeZoneName").value;

/** The moment at which a date such as "2027-01-31", or one some days later, starts here. */
export function midnight(date, laterDays = 0) {
  const moment = new Date(`${date}T00:00`);
  moment.setDate(moment.getDate() + laterDays);
  return Number.isNaN(+moment) ? date : moment.toISOString(); // the daemon says what is wrong
}

export const dateOf = (moment) => new Date(moment - 60_000 * moment.getTimezoneOffset()).toISOString().slice(0, 10);

/** For an event or a record. */
export function why({ decision, reason, holder, message }) {
  if (decision === "accept" && holder) return `the voice matches ${isTag(holder) ? "a holder" : visible(holder)}`;
  return (reason === "unusable_audio" && message) || (REASONS[reason] ?? spaced(reason));
}

export const badge = (kind, text = OUTCOMES[kind] ?? kind) =>
  make(`span.badge.${kind}`, {}, SIGNS[kind] ? `${SIGNS[kind]} ${text}` : text);

/** What a supervisor should know about a call, whatever its decision is now. */
export function concerns({ risks, watchlist_hit, ever_rejected, speaker_changes, decision, outcome }) {
  const showsReject = decision === "reject" && (!outcome || outcome === "reject");
  const earlier = decision === "reject" ? "rejected" : speaker_changes ? "another voice was rejected" : "rejected earlier";
  return [...risks.map(riskName), watchlist_hit && "watchlist", ever_rejected && !showsReject && earlier].filter(Boolean);
}

export const marks = (names) => names.map((name) => make("span.mark", {}, `⚑ ${name}`));
