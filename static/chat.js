// An open chat: keeping the right messages in view, and following its stream.

import { isTouchScreen, sendOnEnter, setUp } from "./composer.js";
import { follow } from "./stream.js";

const [composer, scroller, stream] = ["composer", "scroller", "stream"].map((id) => document.getElementById(id));
let following = !location.hash; // Whether the newest message is kept in view.
let lastTop = 0;

function toEnd() {
  scroller?.scrollTo({ top: scroller.scrollHeight });
  [following, lastTop] = [true, scroller?.scrollTop];
}

if (composer) setUp(composer, toEnd);

if (scroller) {
  // Stop, Confirm and their like go away once they have worked, and would take the focus with them.
  document.addEventListener("htmx:config:request", ({ target }) => {
    if (!target.closest("#tail, #stop")) return;
    const box = !isTouchScreen() && composer?.elements.content;
    (box || scroller).focus({ preventScroll: true });
  });

  const [column, button] = [scroller.firstElementChild, document.getElementById("to-end")];
  const below = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
  const offerEnd = () => (button.hidden = following || below() < 200);
  scroller.addEventListener("scroll", () => {
    following = below() < 40 || (following && scroller.scrollTop >= lastTop);
    lastTop = scroller.scrollTop;
    offerEnd();
  });
  // Someone who opens a fold or asks for earlier messages wants to read them.
  column.addEventListener("click", ({ target }) => {
    if (target.closest("summary, #earlier, .actions")) following = false;
  });
  const resizes = new ResizeObserver(() => (following ? toEnd() : offerEnd()));
  for (const element of [column, scroller]) resizes.observe(element);
  button.addEventListener("click", () => {
    toEnd();
    (composer?.elements.content ?? scroller).focus();
  });

  // Until the stream has taken such a button away, a second click on it could only be refused.
  const press = (isPressed) => ({ target }) => target.closest("#tail") && (target.inert = isPressed);
  column.addEventListener("htmx:before:request", press(true));
  for (const failure of ["htmx:response:error", "htmx:error"]) column.addEventListener(failure, press(false));

  // Editing a message. Its form stands in for it until it is sent or cancelled.
  const cancelEdit = (form) => {
    form.remove();
    composer?.elements.content.focus({ preventScroll: true });
  };
  column.addEventListener("click", ({ target }) => target.matches("[data-cancel]") && cancelEdit(target.form));
  column.addEventListener("keydown", (event) => {
    if (!event.target.matches(".editing textarea")) return;
    if (event.key === "Escape" && !event.isComposing) cancelEdit(event.target.form);
    else sendOnEnter(event);
  });
  column.addEventListener("focusin", ({ target }) => {
    if (target.matches(".editing textarea") && !target.selectionEnd) target.selectionStart = target.value.length;
  });

  // Earlier messages go in above the first one, which stays where it is on the screen.
  let anchor;
  document.addEventListener("htmx:before:swap", ({ detail: { ctx } }) => {
    const first = ctx.sourceElement.closest("#earlier") && column.querySelector(".message:has(*)");
    if (first) anchor = { first, top: first.getBoundingClientRect().top };
  });
  new MutationObserver(() => {
    if (!anchor || document.querySelector("#earlier .htmx-request")) return;
    scroller.scrollTop += anchor.first.getBoundingClientRect().top - anchor.top;
    scroller.focus({ preventScroll: true });
    anchor = null;
  }).observe(document.getElementById("transcript"), { childList: true });

  // A browser goes to the top of the message until the page has loaded. The hit may be far below.
  const marks = document.getElementById(location.hash.slice(1))?.querySelectorAll("mark:not([class])") ?? [];
  const wordsOf = (mark) => new Set([...mark.parentElement.querySelectorAll("mark")].map((word) => word.textContent)).size;
  const hit = [...marks].slice(0, 200).sort((a, b) => wordsOf(b) - wordsOf(a))[0];
  for (let fold = hit?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  const showHit = () => hit?.scrollIntoView({ block: "center", inline: "center" });
  showHit();
  addEventListener("load", () => requestAnimationFrame(showHit));
}

if (stream) follow(stream);
