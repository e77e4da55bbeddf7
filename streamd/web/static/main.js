// Signing in, the tabs, and the link to the daemon.

import { follow } from "./api.js";
import { chosenCall, distrustAll, takeDecision, takeEnrolment } from "./calls.js";
import { open } from "./forms.js";
import { $, notice, write } from "./page.js";
import { load } from "./voices.js";

let page = null;

function show(name) {
  page = name;
  for (const button of $("nav").children) {
    button.setAttribute("aria-current", button.dataset.page === name);
    $(`#${button.dataset.page}`).hidden = button.dataset.page !== name;
  }
  $("nav").hidden = $("#sign-out").hidden = !name;
  $("#sign-in").hidden = Boolean(name);
  if (name && name !== "calls") load(name);
}

function take(event, expiry) {
  if (event.type === "decision") takeDecision(event, expiry);
  if (event.type === "enrolment") takeEnrolment(event);
  if (event.type === "heartbeat") {
    $("#lost").hidden = true;
    write($("#daemon"), `${event.state.replace("_", " ")} · ${event.profile} · load ${Math.round(100 * event.load)}%`);
  }
}

function lose() {
  $("#lost").hidden = false;
  write($("#daemon"), "no contact");
  distrustAll();
}

async function signIn(token) {
  sessionStorage.token = encodeURIComponent(token.trim());
  show("calls");
  await follow(take, lose);
  sessionStorage.clear();
  distrustAll();
  $("#lost").hidden = true;
  write($("#daemon"), "");
  show(null);
  notice("The daemon does not know that token.");
}

for (const button of $("nav").children) button.onclick = () => show(button.dataset.page);
for (const button of document.querySelectorAll("[data-form]")) {
  button.onclick = () => open(button.dataset.form, page === "calls" ? chosenCall() : null, () => show(page));
}
$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn(event.target.token.value);
  event.target.reset();
};
$("#sign-out").onclick = () => {
  sessionStorage.clear();
  location.reload();
};

// A token after the # never reaches a server or a log, and is taken out of the address at once.
const token = new URLSearchParams(location.hash.slice(1)).get("token") ?? sessionStorage.token;
history.replaceState(null, "", location.pathname);
if (token) signIn(token);
else show(null);
