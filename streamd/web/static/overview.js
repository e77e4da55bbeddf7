// The page of one day's figures.

import { ask } from "./api.js";
import { loader } from "./list.js";
import { daemon } from "./live.js";
import { button, field, heading, make, write } from "./page.js";
import { link, place, step } from "./route.js";
import { OUTCOMES, counted, dateOf, midnight, percent, riskName, zone } from "./words.js";

const REFRESH_MS = 30_000;
const HOURS = new Intl.DateTimeFormat(undefined, { hour: "2-digit", hourCycle: "h23" });

const tile = (name, value, about) => make("div.tile", {}, make("span.quiet", {}, name), make("strong", {}, value), make("span.small", {}, about));

export function overviewPage() {
  const day = () => place().params.day ?? dateOf(new Date());
  const turn = (days) => step({ day: dateOf(new Date(midnight(day(), days))) });
  const picker = field(`Day (${zone()})`, { type: "date", required: true, onchange: ({ target }) => target.value && step({ day: target.value }) });
  const content = make("div.stack"), site = make("p.quiet");
  let loadedAt = 0;
  const load = loader(content, async () => {
    const date = day();
    loadedAt = performance.now();
    const { overview } = await ask("GET", "overview", { since: midnight(date), until: midnight(date, 1) });
    return figures(overview, (filters, ...text) => link("history", { from: date, to: date, ...filters }, text));
  });
  const days = make("div.actions.days", {}, button("Earlier", () => turn(-1)), picker, button("Later", () => turn(1)));

  function update() {
    if (picker.control.value !== day()) picker.control.value = day();
    load();
  }

  function tick() {
    if (performance.now() > loadedAt + REFRESH_MS && !content.contains(document.activeElement)) load();
    const { site_speakers, site_share } = daemon.heartbeat ?? {};
    if (!daemon.heartbeat) return;
    const speakers = counted(site_speakers, "speaker");
    write(site, site_share ? `The site's own calibration counts ${percent(site_share)}, from ${speakers}.` : `With ${speakers}, the site does not calibrate itself yet.`);
  }

  return { element: make("div.stack", { id: "overview" }, heading("Overview", days), content, site), update, tick };
}

function figures({ calls, claimed, verified, median_to_verify_s, outcomes, risks, hours }, search) {
  if (!calls) return make("p.card.empty", {}, "No calls were recorded on this day.");
  const [rejected, cutOff] = [outcomes.reject ?? 0, outcomes.cut_off ?? 0];
  const flagged = Object.entries(risks).sort(([, a], [, b]) => b - a);
  return [
    make("div.tiles", {},
      tile("Calls", calls.toLocaleString(), search({}, "See them all")),
      tile("Verified", claimed ? percent(verified / claimed) : "–", `${verified.toLocaleString()} of ${counted(claimed, "ended call")} with a claim`),
      tile("Time to verify", median_to_verify_s === null ? "–" : `${median_to_verify_s.toFixed(1)} s`, "the median, from the start of the call"),
      tile("Rejected", rejected.toLocaleString(), search({ outcome: "reject" }, "See the rejected calls")),
      tile("Cut off", cutOff.toLocaleString(), search({ outcome: "cut_off" }, "See the calls cut off")),
    ),
    make("div.pair", {},
      make("section.card", {}, make("h3", {}, `Calls by hour (${zone(new Date(hours[0].start))})`), chart(hours),
        make("div.actions.legend", {}, Object.entries(OUTCOMES).map(([outcome, name]) =>
          search({ outcome }, make(`span.swatch.${outcome}`), `${(outcomes[outcome] ?? 0).toLocaleString()} ${name}`),
        )),
      ),
      make("section.card", {}, make("h3", {}, "Risks"),
        flagged.length
          ? make("dl.counts", {}, flagged.map(([risk, count]) => [make("dt", {}, search({ risk }, riskName(risk))), make("dd", {}, count.toLocaleString())]))
          : make("p.quiet", {}, "None on this day."),
      ),
    ),
  ];
}

function chart(hours) {
  const total = ({ outcomes }) => Object.values(outcomes).reduce((sum, count) => sum + count, 0);
  const most = Math.max(1, ...hours.map(total));
  const column = (hour) => {
    const name = HOURS.format(new Date(hour.start)), present = Object.keys(OUTCOMES).filter((outcome) => hour.outcomes[outcome]);
    const title = `${name}: ${present.map((outcome) => `${hour.outcomes[outcome]} ${OUTCOMES[outcome]}`).join(", ") || "no calls"}`;
    const parts = present.map((outcome) => {
      const part = make(`div.swatch.${outcome}`);
      part.style.height = `${(100 * hour.outcomes[outcome]) / most}%`;
      return part;
    });
    return make("div", { title, role: "img", ariaLabel: title }, make("div.column", {}, parts), make("span", {}, name));
  };
  return [make("p.quiet.small", {}, `The busiest hour had ${counted(most, "call")}.`), make("div.hours", {}, hours.map(column))];
}
