// What every page needs: the time zone, CSRF for htmx, errors as sentences, and confirmations.

import "./copying.js";
import { clearNotices, say } from "./notices.js";
import "./sidebar.js";
import "./uploads.js";

const PATIENCE = 10_000; // Milliseconds, after which the person may have stopped the request.

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
document.cookie = `agentstate_zone=${encodeURIComponent(zone)}; path=/; max-age=31536000; samesite=lax`;

// Streams and polls mend themselves, so only what someone asked for reports a failure.
const wasAskedFor = (ctx) => ["click", "submit"].includes(ctx?.sourceEvent?.type);

document.addEventListener("htmx:config:request", ({ detail: { ctx } }) => {
  ctx.request.headers["X-CSRFToken"] = document.body.dataset.csrf;
  if (wasAskedFor(ctx)) clearNotices();
});

document.addEventListener("htmx:response:error", ({ detail: { ctx } }) => {
  if (!wasAskedFor(ctx)) return;
  try {
    say(JSON.parse(ctx.text).detail);
  } catch {
    say("That did not work. Please try again.");
  }
});

document.addEventListener("htmx:error", ({ detail: { ctx } }) => {
  if (wasAskedFor(ctx) && !ctx.isCancelled) say("The server cannot be reached. Try again in a moment.");
});

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// A form that leaves the page is sent once, however often it is clicked while the answer is on its way.
addEventListener("submit", (event) => {
  const form = event.target;
  if (event.defaultPrevented || form.method !== "post") return;
  if (form.ariaBusy) return event.preventDefault();
  form.ariaBusy = "true";
  setTimeout(() => (form.ariaBusy = null), PATIENCE);
});

// A long text that was changed is not left behind without a question.
const unsaved = new Set();
document.addEventListener("input", ({ target }) => "keepsEdits" in target.dataset && unsaved.add(target));
addEventListener("submit", ({ target }) => unsaved.delete(target.querySelector("[data-keeps-edits]")), true);
addEventListener("beforeunload", (event) => {
  if ([...unsaved].some((field) => field.isConnected)) event.preventDefault();
});

// Unsent drafts are their writer's alone. They go at sign-out, in every tab; and if a sign-in has
// only run out, when the next is someone else's.
const { member } = document.body.dataset;
for (const place of member ? Object.keys(sessionStorage) : []) {
  if (place.split(":")[1] !== member) sessionStorage.removeItem(place);
}
const signOuts = new BroadcastChannel("sign-outs");
function dropDrafts() {
  sessionStorage.clear();
  document.getElementById("composer")?.reset();
}
signOuts.addEventListener("message", dropDrafts);
document.addEventListener("submit", ({ target }) => {
  if (!("signsOut" in target.dataset)) return;
  dropDrafts();
  signOuts.postMessage(null);
});

// Back may bring a page out of the browser's memory, with its ticks and for whoever sits there now.
addEventListener("pageshow", (event) => event.persisted && location.reload());

function closeMenus(except) {
  for (const menu of document.querySelectorAll("details.menu[open]")) {
    if (!menu.contains(except)) menu.open = false;
  }
}
document.addEventListener("click", (event) => closeMenus(event.target));
document.addEventListener("keydown", (event) => event.key === "Escape" && closeMenus(null));
