// Draws one call: its evidence, and under that its speech and its decisions.

import { SIGNS, clock, isTag, visible } from "./words.js";

const LEFT = 62, RIGHT = 10, TOP = 36, BOTTOM = 150, SPEECH = 162, DECISION = 186, BAND = 18, LETTER = 7;

export function draw(svg, moments) {
  const parts = [];
  const add = (tag, attributes, text = "") => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    parts.push(element);
  };
  const right = svg.clientWidth - RIGHT;
  const start = moments[0]?.audio_s ?? 0;
  const span = Math.max(20, (moments.at(-1)?.audio_s ?? 0) - start);
  const most = 5 * Math.ceil(Math.max(10, ...moments.map((moment) => Math.abs(moment.llr))) / 5);
  const x = (seconds) => LEFT + ((seconds - start) / span) * (right - LEFT);
  const y = (llr) => TOP + ((most - llr) / (2 * most)) * (BOTTOM - TOP);
  const label = (at, text) => add("text", { x: LEFT - 6, y: at + 4, "text-anchor": "end" }, text);
  const taken = { voice: 0, claim: 0 }; // how far each row of captions is filled
  const caption = (row, at, y, text) => {
    const width = LETTER * text.length, from = Math.max(taken[row], Math.min(at - width / 2, right - width));
    if (from > at || from + width > right) return;
    add("text", { x: from + width / 2, y, "text-anchor": "middle" }, text);
    taken[row] = from + width + LETTER;
  };

  for (const llr of [most, 0, -most]) {
    add("line", { class: llr ? "grid" : "zero", x1: LEFT, x2: right, y1: y(llr), y2: y(llr) });
    label(y(llr), llr > 0 ? `+${llr}` : llr || "evidence");
  }
  label(SPEECH + BAND / 2, "speech");
  label(DECISION + BAND / 2, "decision");
  for (const [share, anchor] of [[0, "start"], [0.5, "middle"], [1, "end"]]) {
    const at = start + share * span;
    add("text", { x: x(at), y: DECISION + BAND + 16, "text-anchor": anchor }, clock(at));
  }

  let since = moments[0], speech = "";
  moments.slice(1).forEach((moment, index) => {
    const before = moments[index];
    const passed = moment.audio_s - before.audio_s;
    const height = passed > 0 ? BAND * Math.min(1, (moment.speech_s - before.speech_s) / passed) : 0;
    const width = Math.max(0, x(moment.audio_s) - x(before.audio_s));
    if (height > 0) speech += `M${x(before.audio_s)},${SPEECH + BAND}v${-height}h${width}v${height}`;
    if (moment.speaker_changes > before.speaker_changes) {
      const at = x(Math.max(start, moment.speaker_changed_s ?? moment.audio_s));
      add("line", { class: "change", x1: at, x2: at, y1: TOP - 4, y2: DECISION });
      caption("voice", at, TOP - 8, "new voice");
    }
    if (moment.speaker_id !== before.speaker_id && moment.speaker_id) {
      const at = x(moment.audio_s), name = isTag(moment.speaker_id) ? "someone erased" : visible(moment.speaker_id);
      add("line", { class: "claim", x1: at, x2: at, y1: TOP - 20, y2: DECISION });
      caption("claim", at, TOP - 24, `claims ${name.length > 20 ? `${name.slice(0, 19)}…` : name}`);
    }
    if (moment.decision !== since.decision || moment === moments.at(-1)) {
      const from = x(since.audio_s), length = Math.max(0, x(moment.audio_s) - from);
      add("rect", { class: since.decision, x: from, width: length, y: DECISION, height: BAND });
      if (length > 16 && since.decision !== "undecided") {
        add("text", { class: "sign", x: from + 4, y: DECISION + 13 }, SIGNS[since.decision]);
      }
      since = moment;
    }
  });
  add("path", { class: "speech", d: speech });
  const points = moments.map((moment) => `${x(moment.audio_s)},${y(moment.llr)}`).join(" ");
  add("polyline", { class: "evidence", points });
  svg.replaceChildren(...parts);
}
