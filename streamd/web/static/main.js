// Signing in, the pages, and the link to the daemon.

import { ask, follow, may, session } from "./api.js";
import { auditPage } from "./audit.js";
import { callsPage } from "./calls.js";
import { groupsPage } from "./groups.js";
import { historyPage } from "./history.js";
import * as live from "./live.js";
import { overviewPage } from "./overview.js";
import { $, button, fill, write } from "./page.js";
import { go, place } from "./route.js";
import { speakerPage } from "./speaker.js";
import { agentsPage, speakersPage, watchlistPage } from "./voices.js";
import { spaced } from "./words.js";

// A page is built as { element, update(params), tick() }. Without `update` it is built anew.
const PAGES = {
  calls: { title: "Calls", role: "read", build: callsPage },
  history: { title: "History", role: "read", build: historyPage },
  overview: { title: "Overview", role: "read", build: overviewPage },
  speakers: { title: "Speakers", role: "manage", build: speakersPage },
  speaker: { under: "speakers", build: speakerPage },
  agents: { title: "Agents", role: "manage", build: agentsPage },
  watchlist: { title: "Watchlist", role: "manage", build: watchlistPage },
  groups: { title: "Fraud groups", role: "manage", build: groupsPage },
  audit: { title: "Audit trail", role: "audit", build: auditPage },
};
const UNKNOWN_TOKEN = "The daemon does not know that token.";

let shown = null;

function show() {
  if (takeToken()) return location.reload();
  if (!Object.hasOwn(PAGES, place().page)) history.replaceState(null, "", "#calls");
  const { page, params } = place(), tab = PAGES[page].under ?? page;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  if (shown?.page !== page || !shown.update) {
    shown = { page, ...PAGES[page].build(params) };
    fill($("main"), shown.element);
    scrollTo(0, 0);
    if (document.activeElement === document.body) $("main h2")?.focus({ preventScroll: true });
  }
  shown.update?.(params);
  document.title = `${PAGES[tab].title} · streamd`;
  for (const each of $("nav").children) each.ariaCurrent = each.value === tab ? "page" : null;
  tick();
}

function tick() {
  live.age();
  shown.tick?.();
}

function take(event, expiry) {
  live.take(event, expiry);
  if (event.type !== "heartbeat") return;
  $("#lost").hidden = true;
  $("#daemon").className = event.state === "ready" ? "" : "error";
  write($("#daemon"), `${spaced(event.state)} · ${event.profile} · load ${Math.round(100 * event.load)}%`);
}

function lose() {
  $("#lost").hidden = false;
  $("#daemon").className = "error";
  write($("#daemon"), "no contact");
  live.lose();
  tick();
}

/** A new page is loaded, so nothing that the key could see is left in this one. */
function signOut(why = "") {
  sessionStorage.clear();
  sessionStorage.why = why;
  history.replaceState(null, "", location.pathname);
  location.reload();
}

function askForToken(why = "") {
  $("#sign-in").hidden = false;
  write($("#sign-in .error"), why);
  $("#sign-in input").focus();
}

async function signIn() {
  try {
    session.key = (await ask("GET", "whoami")).key;
  } catch (error) {
    if (error.code === "unauthorized") sessionStorage.clear();
    return askForToken(error.code === "unauthorized" ? UNKNOWN_TOKEN : error.message);
  }
  if (shown) return;
  session.onRefused = () => signOut("That token has been revoked.");
  for (const [value, { title, role }] of Object.entries(PAGES).filter(([, page]) => page.title)) {
    const tab = Object.assign(button(title, () => go(`#${value}`)), { value });
    if (!may(role)) Object.assign(tab, { className: "barred", title: `This needs the role ${role}.` });
    $("nav").append(tab);
  }
  write($("#key span"), `${session.key.name.replace(/^key /, "")} (${session.key.role})`);
  $("nav").hidden = $("#key").hidden = false;
  addEventListener("popstate", show);
  show();
  setInterval(tick, 250);
  document.addEventListener("visibilitychange", tick); // a hidden tab's timers are slowed
  follow(take, lose);
}

/** A token after the # never reaches a server or a log, and is taken out of the address at once. */
function takeToken() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (token) {
    sessionStorage.token = token;
    history.replaceState(null, "", location.pathname);
  }
  return token;
}

$("#key button").onclick = () => signOut();
$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.token = encodeURIComponent(event.target.token.value.trim());
  event.target.reset();
  signIn();
};
addEventListener("hashchange", () => takeToken() && location.reload());

takeToken();
if (sessionStorage.token) signIn();
else askForToken(sessionStorage.why);
sessionStorage.removeItem("why");
