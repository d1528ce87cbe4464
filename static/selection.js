// Ticking the rows of a list, to act on several at once.

export const boxes = () => [...document.querySelectorAll("[data-row] [type=checkbox]:enabled")];
export const ticked = () => boxes().filter((box) => box.checked);

export function tickOnly(wanted) {
  for (const box of boxes()) box.checked = wanted.includes(box);
  showCount();
}

function showCount() {
  const [label, all] = ["selected", "select-all"].map((id) => document.getElementById(id));
  if (label) label.textContent = `${ticked().length} selected`;
  if (all) all.checked = ticked().length > 0 && ticked().length === boxes().length;
  showBusy(false);
  document.dispatchEvent(new Event("selection"));
}

// Hundreds of rows take some seconds, in which a second click could only be refused.
function showBusy(isBusy) {
  const label = document.getElementById("selected");
  if (!label) return;
  label.classList.toggle("working", isBusy);
  label.closest(".selection").inert = isBusy;
  if (isBusy) label.textContent = `Working on ${ticked().length}`;
}

document.addEventListener("submit", ({ submitter }) => {
  if (submitter?.closest(".selection")) showBusy(true);
});

document.addEventListener("change", ({ target }) => {
  if (target.id === "select-all") tickOnly(target.checked ? boxes() : []);
  else showCount();
});

// After Back or a reload, a browser may put ticks back by position, where other rows now stand.
addEventListener("pageshow", () => tickOnly([]));

// Enter on a checkbox would press the form's first button.
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches("[type=checkbox]")) event.preventDefault();
});

// The counts stay live, but the list does not move under a selection.
document.addEventListener("htmx:before:swap", ({ detail: { tasks } }) => {
  const list = tasks.findIndex((task) => task.type === "main");
  if (list >= 0 && ticked().length) tasks.splice(list, 1);
});
