// Keyboard shortcuts for reviewers. Typing decides nothing: it takes Alt+A or Alt+R, which opens a
// dialog that shows what is being decided, and then Ctrl+Enter.
import { say } from "./notices.js";
import { ticked, tickOnly } from "./selection.js";

const PROSE = 1500; // Milliseconds after a typed character, in which Space and Enter are typing too.
const [dialog, inbox, pageForm] = ["deciding", "inbox", "decision"].map((id) => document.getElementById(id));
const pageComment = document.querySelector(":is(#decision, .selection) textarea");
let proseUntil = 0;

const rows = () => [...document.querySelectorAll("[data-row]")];
const rowInFocus = () => document.activeElement.closest("[data-row]");
const rowOf = (box) => box.closest("[data-row]");
const focusRow = (row) => row?.querySelector("a").focus();

// After a decision, the reviewer goes on with the request that came next, wherever it stands now.
const memo = `next:${document.body.dataset.member}`;
function rememberNext(row) {
  const [all, place] = [rows(), rows().indexOf(row)];
  const next = [...all.slice(place + 1), ...all.slice(0, place).reverse()];
  sessionStorage.setItem(memo, JSON.stringify(next.map(({ id }) => id)));
}
if (inbox) {
  // Going down the list would scroll a refusal out of sight.
  if (document.querySelector("#notices .success") && !document.querySelector("#notices .error")) {
    const next = JSON.parse(sessionStorage.getItem(memo)) ?? [];
    focusRow(next.map((id) => document.getElementById(id)).find(Boolean));
  }
  sessionStorage.removeItem(memo);
  inbox.addEventListener("click", ({ target }) => rowOf(target) && rememberNext(rowOf(target)));
  inbox.closest("form").addEventListener("submit", () => rememberNext(rowOf(ticked()[0])));
  // A reason is for the rows that were ticked when it was written.
  document.addEventListener("selection", () => ticked().length || (pageComment && (pageComment.value = "")));
}

function move(step) {
  const [all, place] = [rows(), rows().indexOf(rowInFocus())];
  focusRow(all[place < 0 ? 0 : Math.max(0, Math.min(all.length - 1, place + step))]);
}

// What a shortcut is about: the page's request, the row in focus, or the selection that it is part of.
function subject() {
  if (!inbox) {
    const shown = ["h1", ".prominent", "[data-warns]"].flatMap((part) => [...document.querySelectorAll(part)]);
    return { fields: [pageForm.elements.revision], shown: [shown], comment: pageComment.value };
  }
  const box = rowInFocus()?.querySelector("[type=checkbox]");
  if (box?.disabled) return say("This one is too long to show here. Open it to decide.");
  const isSelection = !box || box.checked;
  const fields = isSelection ? ticked() : [box];
  if (!fields.length) return say("Move to a request, or select some, first.");
  rememberNext(rowOf(fields[0]));
  const shown = fields.map((field) => [...rowOf(field).querySelector(".grow").children]);
  return { fields, shown, comment: isSelection ? pageComment.value : "" };
}

function openDialog(decision) {
  const about = subject();
  if (!about) return;
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const items = about.fields.map(({ name, value }, place) => {
    const [title, ...rest] = about.shown[place];
    const item = make("li", { className: "stack" });
    item.append(make("strong", { textContent: title.textContent }), ...rest.map((part) => part.cloneNode(true)));
    item.append(make("input", { type: "hidden", name, value }));
    return item;
  });
  const { textContent, className } = pageComment.form.querySelector(`button[value=${decision}]`);
  const { elements } = dialog.querySelector("form");
  Object.assign(elements.decision, { value: decision, textContent, className });
  elements.comment.value = about.comment;
  dialog.querySelector("h2").textContent = `${textContent} ${items.length > 1 ? `${items.length} requests` : "this"}?`;
  dialog.querySelector("ul").replaceChildren(...items);
  dialog.showModal();
}
dialog?.querySelector("[data-close]").addEventListener("click", () => dialog.close());

const WITH_ALT = {
  KeyA: () => openDialog("approve"),
  KeyR: () => openDialog("reject"),
  KeyX: () => rowInFocus()?.querySelector("[type=checkbox]")?.click(),
};

document.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  const isInField = event.target.matches("textarea, select, input:not([type=checkbox])");
  const withControl = event.ctrlKey || event.metaKey;
  if (withControl) {
    if (!dialog?.open || event.key !== "Enter" || event.repeat) return;
    event.preventDefault();
    dialog.querySelector("[name=decision]").click();
  } else if (event.altKey) {
    // On a Mac, Alt and a letter may type another, such as å. There, the key is known by its place.
    const isPlain = /^[a-z]$/i.test(event.key);
    const act = WITH_ALT[isPlain ? `Key${event.key.toUpperCase()}` : event.code];
    if (!act || !dialog || dialog.open || (isInField && !isPlain)) return;
    event.preventDefault();
    act();
  } else if (event.key === "Escape") {
    if (!dialog?.open) tickOnly([]);
  } else if (!isInField) {
    whileNotInAField(event);
  }
});

function whileNotInAField(event) {
  const isProse = event.timeStamp < proseUntil;
  if ([" ", "Enter"].includes(event.key)) {
    if (!isProse) return;
    event.preventDefault(); // It would press or tick whatever is in focus.
  } else if (event.key === "Tab") {
    return void (proseUntil = 0);
  } else if (event.key.length > 1) {
    return;
  } else if (inbox && !isProse && !dialog?.open && "jk".includes(event.key)) {
    return move(event.key === "j" ? 1 : -1);
  }
  proseUntil = event.timeStamp + PROSE;
}
