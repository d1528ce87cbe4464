// Keyboard shortcuts for reviewers. Typing never acts: `a` and `r` only arm their button, and put
// the cursor in the comment, where whatever comes next is text.

import { ticked, tickOnly } from "./selection.js";

const PROSE = 1000; // Milliseconds after a letter that is no shortcut, in which none is one.

const comment = document.querySelector("textarea[name=comment]");
const hint = document.getElementById("armed");
let armed = null;
let proseUntil = 0;

const rows = () => [...document.querySelectorAll("[data-row]")];
const placeOf = (element) => rows().indexOf(element?.closest("[data-row]"));
const focusRow = (place) => rows()[Math.max(0, Math.min(rows().length - 1, place))]?.querySelector("a").focus();

// Where the reviewer was in the list. After a decision they go on with the request that stands there now.
const memo = `place:${document.body.dataset.member}`;
let [lastPlace, hasDecided] = JSON.parse(sessionStorage.getItem(memo)) ?? [0, false];
const remember = (isDecision) => sessionStorage.setItem(memo, JSON.stringify([lastPlace, isDecision]));
if (document.getElementById("inbox")) {
  // Going down the list would scroll a refusal out of sight.
  if (!hasDecided || document.querySelector("#notices .error")) lastPlace = 0;
  if (hasDecided) focusRow(lastPlace);
}
remember(false);
document.addEventListener("focusin", ({ target }) => {
  if (placeOf(target) < 0) return;
  lastPlace = placeOf(target);
  remember(false);
});
document.addEventListener("submit", ({ submitter }) => {
  if (ticked().length) lastPlace = placeOf(ticked()[0]);
  remember(submitter?.name === "decision");
});

function move(step) {
  const current = placeOf(document.activeElement);
  focusRow(current < 0 ? lastPlace : current + step);
}

// On the row in focus, or on the selection that the row is part of.
function arm(button, row) {
  const box = row?.querySelector("[type=checkbox]:enabled");
  const isOwnTick = Boolean(row) && !box?.checked;
  if (isOwnTick && button.value === "approve" && ticked().length) {
    hint.textContent = "The row in focus is not selected. Press x to add it, or Esc to clear the rest.";
    return;
  }
  if (isOwnTick) tickOnly([box]);
  if (!button.checkVisibility()) return;
  armed = { button, isOwnTick, cameFrom: document.activeElement, before: comment.value };
  button.dataset.armed = "";
  comment.focus();
  explain();
}

function disarm() {
  delete armed?.button.dataset.armed;
  armed = null;
  if (hint) hint.textContent = "";
}

// Someone who types a sentence that begins with "a" has approved nothing.
const needsControl = () => armed.button.value === "approve" && comment.value !== armed.before;

function explain() {
  if (!armed) return;
  const [only, ...more] = ticked().map((box) => box.closest("[data-row]").querySelector("a"));
  const what = more.length ? ` ${more.length + 1} requests` : only ? ` “${only.textContent}”` : "";
  const keys = needsControl() ? "Ctrl+Enter" : "Enter";
  hint.textContent = `${keys} to ${armed.button.textContent.toLowerCase()}${what}, Esc to go back.`;
}

function whileTyping(event) {
  const withControl = event.ctrlKey || event.metaKey;
  if (event.key === "Escape") {
    const { isOwnTick, cameFrom } = armed ?? {};
    event.target.blur();
    cameFrom?.focus();
    if (isOwnTick) tickOnly([]);
  } else if (event.key === "Enter" && armed && !event.shiftKey && !event.repeat) {
    if (needsControl() && !withControl) return;
    event.preventDefault();
    armed.button.click();
  }
}

document.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.target.matches("textarea, select, input:not([type=checkbox])")) return whileTyping(event);
  if (event.ctrlKey || event.metaKey || event.altKey) return;

  const row = event.target.closest("[data-row]");
  const control = document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  const isLetter = event.key.length === 1;
  const isShortcut = control || ["j", "k", "x"].includes(event.key);
  if (isLetter && (!isShortcut || event.timeStamp < proseUntil)) {
    // A space in a sentence would tick or press whatever is in focus.
    if (event.timeStamp < proseUntil) event.preventDefault();
    if (event.key !== " " || event.defaultPrevented) proseUntil = event.timeStamp + PROSE;
    return;
  }
  if (event.key === "Enter" && event.timeStamp < proseUntil) return event.preventDefault();

  disarm();
  if (event.key === "j") move(1);
  else if (event.key === "k") move(-1);
  else if (event.key === "x") row?.querySelector("[type=checkbox]")?.click();
  else if (event.key === "Escape") tickOnly([]);
  else if (control?.matches("a")) control.click();
  else if (control?.matches("button")) arm(control, row);
  else if (control) control.focus();
  else return;
  event.preventDefault();
});

comment?.addEventListener("input", explain);
comment?.addEventListener("blur", () => {
  // A row that a key had ticked is not left ticked when the reviewer goes to another.
  const wasOwnTick = armed?.isOwnTick ? ticked() : [];
  disarm();
  setTimeout(() => {
    const row = document.activeElement.closest("[data-row]");
    if (row && !row.contains(wasOwnTick[0])) tickOnly(ticked().filter((b) => !wasOwnTick.includes(b)));
  });
});
