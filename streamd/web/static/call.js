// One call, live or ended, in a panel beside a list.

import { action, addRisk, claim, confirmCaller, enrol, watch } from "./actions.js";
import { ask, may, reworded } from "./api.js";
import { calls, change, hasEnded, verdict } from "./live.js";
import { $, button, facts, heading, make, refill, write } from "./page.js";
import { amend, link, speakerLink, step } from "./route.js";
import { draw } from "./timeline.js";
import { ENDINGS, OUTCOMES, badge, clock, concerns, idText, isTag, marks, percent, person, signed, time, why } from "./words.js";

const REFRESH_MS = 1000, RETRY_MS = 3000, CONFIRM_MS = 86_400_000;

/** Puts the panel beside `list` whenever the address names a call. */
export function beside(list) {
  const element = make("div.split", {}, list);
  let panel = null, opener = null, openFor = null;

  function update({ call, record }) {
    if (panel && panel.shows(call, record) && !openFor) return;
    panel?.element.remove();
    panel = call ? callPanel(call, record) : null;
    $("tr[aria-current]", list)?.removeAttribute("aria-current");
    if (panel) {
      element.append(panel.element);
      (opener = openFor)?.setAttribute("aria-current", "true");
      if (opener) $("h2", panel.element).focus({ preventScroll: true });
    } else opener?.focus();
    openFor = null;
  }

  function opens(row, { call, record }) {
    const open = () => {
      openFor = row;
      step({ call, record });
    };
    row.onclick = (event) => {
      const isCopying = getSelection().type === "Range" && row.contains(getSelection().anchorNode);
      if (!isCopying && !event.target.closest("a")) open();
    };
    row.onkeydown = (event) => {
      if (event.target !== row || !["Enter", " "].includes(event.key)) return;
      event.preventDefault();
      open();
    };
  }

  return { element, update, opens, tick: () => panel?.tick() };
}

function callPanel(callId, recordId) {
  /** `own` is what the feed says of this very call, and not of a later one with the same id. */
  let record = null, timeline = [], own = null, loadedVersion = null, loadAt = 0, drawnFor = "";

  const close = () => step({ call: "", record: "" });
  const state = make("p.state"), trouble = make("p.error", { role: "alert" }), details = make("dl");
  const chart = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  Object.assign(chart, { id: "timeline", role: "img", ariaLabel: "The call's evidence, speech and decisions over time" });
  const [progress, enrolment, answer] = [make("progress"), make("span"), make("p.answer", { role: "status" })];
  const cancel = action("Cancel enrolment", "manage", () => ask("DELETE", "calls/-/enrolment", { call_id: callId }));
  const enrolling = make("div.answer", { id: "enrolment", hidden: true }, enrolment, make("div.bar", {}, progress, cancel));
  const whileLive = {
    claim: action("Claim…", "calls", () => claim(callId)),
    enrol: action("Enrol from this call…", "manage", () => enrol({ call_id: callId, id: own.event.speaker_id })),
    identify: action("Identify", "manage", identify),
    watch: action("Add to watchlist…", "manage", () => watch({ call_id: callId })),
    risk: action("Add a risk…", "calls", () => addRisk(callId)),
  };
  const confirm = action("Confirm the caller…", "manage", () => confirmCaller(record));
  const hint = make("p.quiet.small");
  const element = make(
    "aside.card",
    { id: "call", ariaLabel: "The chosen call", onkeydown: ({ key }) => key === "Escape" && close() },
    heading(idText(callId), button("Close", close)),
    [state, trouble, chart, enrolling, answer],
    make("div.actions", {}, Object.values(whileLive), confirm),
    [hint, details],
  );

  async function identify() {
    const call = own, { identification: found } = await ask("POST", "identify", { call_id: callId });
    const who = found.speaker_id ? `was ${person(found.speaker_id, found.holder)}` : `matched none of ${found.searched} speakers well enough`;
    change(call, { identified: `The voice at ${clock(call.event.audio_s)} ${who}.` });
  }

  async function load() {
    [loadAt, loadedVersion] = [Infinity, own?.version];
    try {
      const found = (await ask("GET", "calls/-", { call_id: callId, record: recordId })).record;
      ({ timeline } = await ask("GET", "calls/-/timeline", { call_id: callId, record: found.record }));
      if (!recordId && element.isConnected) amend({ record: found.record });
      [record, recordId] = [found, found.record];
      write(trouble, "");
      loadAt = performance.now() + REFRESH_MS + timeline.length;
    } catch (error) {
      write(trouble, error.message);
      [loadAt, loadedVersion] = [performance.now() + RETRY_MS, null];
    }
    tick();
  }

  function tick() {
    const latest = calls.get(callId);
    if (latest && record && !own && (record.ended ? record.ended === latest.event.time : !latest.gone)) {
      [own, loadedVersion] = [latest, record.ended && latest.version];
    }
    const isOutdated = !record || (own ? own.version !== loadedVersion : !record.ended);
    if (isOutdated && performance.now() >= loadAt && element.isConnected) load();
    showState();
    showActions();
    if (!record) return;
    const { claims, voices, ended, first_accept_s, watchlist_hit, false_accept, calibration, message } = record;
    refill(details, [claims, voices, ended, first_accept_s, watchlist_hit, false_accept, calibration, message], () => describe(record));
    const drawing = `${record.seq} ${chart.clientWidth}`;
    if (drawing !== drawnFor) draw(chart, timeline);
    drawnFor = drawing;
  }

  function showState() {
    if (!record) return refill(state, null, () => make("span.quiet", {}, "Loading…"));
    const isPast = record.ended && (!own || hasEnded(own));
    const now = own && !isPast ? verdict(own) : recorded(record), flags = concerns(own && !isPast ? own.event : record);
    refill(state, [now, flags, isPast], () => [
      badge(now.kind, now.label),
      make("span", { id: "why" }, now.why),
      marks(flags),
    ]);
    state.classList.toggle("past", Boolean(isPast));
  }

  function showActions() {
    const isLive = own && !hasEnded(own) && !own.isUnknown, report = own?.enrolment;
    const isOver = own ? hasEnded(own) : record?.ended;
    const barred = isLive ? "" : isOver ? "This call has ended." : "This node has no word of the call.";
    for (const each of Object.values(whileLive)) each.bar(barred);
    if (report?.state === "listening") whileLive.enrol.bar("An enrolment is under way.");
    const isOld = record?.ended && Date.now() - Date.parse(record.ended) > CONFIRM_MS;
    confirm.bar(!record?.speaker_id || isTag(record.speaker_id) ? "Nobody is claimed." : isOld ? "This call ended over a day ago." : "");
    const limit = may("manage") ? "" : `Your role allows ${may("calls") ? "only some" : "none"} of these.`;
    write(hint, record ? `${barred} ${limit}`.trim() : "");
    write(answer, own?.identified ?? "");
    enrolling.hidden = !report;
    if (!report) return;
    const how = report.state === "listening" ? `, ${Math.floor(report.speech_s)} of ${report.needed_s} s` : "";
    const note = report.message ?? report.warning;
    write(enrolment, reworded(`Enrolment of ${person(report.speaker_id, report.holder)}: ${report.state}${how}${note ? ` (${note})` : ""}`));
    progress.value = report.speech_s / report.needed_s;
    progress.parentElement.hidden = report.state !== "listening";
  }

  queueMicrotask(tick);
  return { element, tick, shows: (call, id) => call === callId && (!id || id === recordId) };
}

function recorded(record) {
  const { outcome, ended_by } = record;
  if (outcome === "in_progress") return { kind: outcome, why: "on another node, or out of contact" };
  if (outcome === "cut_off") return { kind: outcome, why: ENDINGS[ended_by] };
  return { kind: outcome, label: `ended ${OUTCOMES[outcome]}`, why: why(record) };
}

function describe(record) {
  const claims = record.claims.map(({ speaker_id, holder, audio_s, actor }) =>
    make("div", {}, speakerLink(speaker_id), holder && [", holder ", idText(holder)], make("span.quiet", {}, ` from ${clock(audio_s)}, by ${actor}`)),
  );
  const changes = record.voices.slice(1).map(({ audio_s }) => clock(audio_s));
  return facts({
    "Claims to be": claims.length ? claims : "nobody",
    Started: time(record.started),
    Ended: record.ended && [time(record.ended), make("div.quiet", {}, ENDINGS[record.ended_by] ?? record.ended_by)],
    "Until then": record.outcome === "cut_off" && `${OUTCOMES[record.decision]}: ${why(record)}`,
    Note: record.reason !== "unusable_audio" && record.message,
    "First accept": record.first_accept_s === null ? "none" : `after ${record.first_accept_s.toFixed(1)} s`,
    "New voices": changes.length ? `at ${changes.join(", ")}` : "none",
    Transfers: record.streams - 1,
    Watchlist: record.watchlist_hit && link("watchlist", { search: record.watchlist_hit }, idText(record.watchlist_hit)),
    ...(record.ended && {
      Speech: `${clock(record.speech_s)} of ${clock(record.audio_s)}`,
      Evidence: `${signed(record.llr)} at the end`,
      "Lost packets": record.lost_packets,
    }),
    "Held to": `${percent(record.false_accept)} false accepts`,
    Model: record.model,
    Calibration: record.calibration !== record.model && record.calibration,
  });
}
