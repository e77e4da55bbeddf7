// The page of live calls. Events only count changes, and rows are drawn a few times a second.

import { beside } from "./call.js";
import { calls, daemon, hasEnded, verdict } from "./live.js";
import { fill, heading, make, refill, write } from "./page.js";
import { amend, link, restoreScroll } from "./route.js";
import { OUTCOMES, SIGNS, badge, clock, concerns, folded, idText, marks, signed } from "./words.js";

const COLUMNS = ["Decision", "Call", "Claims to be", "Why", "Evidence", "Length"];
const COUNTED = ["accept", "reject", "undecided"];
const POINTER_REST_MS = 10_000;

export function callsPage() {
  const rows = new Map();
  let wanted = "", pointedAt = -Infinity, hasRestored = false;

  const filter = make("input", { type: "search", placeholder: "Filter by call, speaker, decision or risk", ariaLabel: "Filter calls" });
  const setFilter = (text) => {
    if (filter.value !== text) filter.value = text;
    wanted = folded(text);
    for (const row of rows.values()) row.hidden = !row.words.includes(wanted);
  };
  const choose = (text) => {
    setFilter(text);
    amend({ filter: text });
    tick();
  };
  filter.oninput = () => choose(filter.value);
  const chips = COUNTED.map((kind) =>
    make(`button.chip.${kind}`, { onclick: () => choose(wanted === OUTCOMES[kind] ? "" : OUTCOMES[kind]) }),
  );
  const [going, ended] = [make("tbody"), make("tbody.past")], empty = make("p.empty");
  const head = make("thead", {}, make("tr", {}, COLUMNS.map((name) => make("th", {}, name))));
  const table = make("table.live", {}, head, going, ended);
  table.onpointermove = () => (pointedAt = performance.now());
  table.onpointerleave = () => (pointedAt = -Infinity);
  const footer = make("p.quiet.small", {}, "Calls that have ended stay here for ten minutes. ", link("history", {}, "Earlier ones are in the history."));
  const list = make("section.card", { id: "call-list" }, heading("Live calls", make("div.bar", { id: "counts" }, chips)), filter, table, empty, footer);
  const split = beside(list);

  // Numbers change every second, and writing them is most of the work, so rows out of sight wait.
  const sight = new IntersectionObserver(
    (changes) => changes.forEach(({ target, isIntersecting }) => Object.assign(target, { isFar: !isIntersecting, version: null })),
    { rootMargin: "50%" },
  );

  function add(call) {
    const row = make("tr", { tabIndex: 0 }, COLUMNS.map((name) => make("td", { "data-name": name })));
    split.opens(row, { call: call.event.call_id });
    rows.set(call, row);
    sight.observe(row);
    (hasEnded(call) ? ended : going).append(row);
    return row;
  }

  function draw(call, row) {
    const { event } = call, { kind, why } = verdict(call), flags = concerns(event);
    const [decision, id, speaker, cause, evidence, length] = row.cells;
    refill(cause, [kind, why, flags, event.speaker_id], () => {
      fill(decision, badge(kind));
      fill(id, idText(event.call_id));
      fill(speaker, event.speaker_id ? idText(event.speaker_id) : make("span.quiet", {}, "nobody"));
      row.words = folded([OUTCOMES[kind] ?? kind, event.call_id, event.speaker_id, why, ...flags, ...event.risks].join("\n"));
      row.hidden = !row.words.includes(wanted);
      return [make("span.why", {}, why), marks(flags)];
    });
    Object.assign(row, { version: call.version, kind });
    if (row.isFar) return;
    write(evidence, signed(event.llr));
    write(length, clock(event.audio_s));
  }

  /** Rows move or go only while nobody is pointing at the table, and never with the focus. */
  function tidy() {
    for (const [call, row] of rows) {
      const body = hasEnded(call) ? ended : going;
      if (row === document.activeElement) continue;
      if (calls.get(call.event.call_id) !== call) {
        row.remove();
        sight.unobserve(row);
        rows.delete(call);
      } else if (row.parentElement !== body) body[body === ended ? "prepend" : "append"](row);
    }
  }

  function tick() {
    const counts = Object.fromEntries(COUNTED.map((kind) => [kind, 0]));
    let hasMatch = false;
    for (const call of calls.values()) {
      const row = rows.get(call) ?? add(call);
      if (row.version !== call.version) draw(call, row);
      if (row.kind in counts) counts[row.kind] += 1;
      hasMatch ||= !row.hidden;
    }
    if (performance.now() > pointedAt + POINTER_REST_MS) tidy();
    COUNTED.forEach((kind, index) => {
      write(chips[index], `${SIGNS[kind]} ${counts[kind]} ${OUTCOMES[kind]}`);
      chips[index].ariaPressed = wanted === OUTCOMES[kind];
    });
    empty.hidden = hasMatch;
    const none = daemon.since ? "No calls are in progress." : "Waiting for the daemon…";
    write(empty, calls.size ? `None of the ${calls.size} calls match this filter.` : none);
    if (calls.size && !hasRestored) restoreScroll();
    hasRestored ||= calls.size > 0;
    split.tick();
  }

  function update(params) {
    setFilter(params.filter ?? "");
    split.update(params);
  }

  return { element: split.element, update, tick };
}
