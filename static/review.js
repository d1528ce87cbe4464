// Keyboard shortcuts for reviewers. No single key decides: `a` and `r` only focus their button.

const selected = () => document.querySelectorAll("[data-row] :checked");

function move(step) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const current = rows.indexOf(document.activeElement.closest("[data-row]"));
  const next = current < 0 ? 0 : Math.max(0, Math.min(rows.length - 1, current + step));
  rows[next]?.querySelector("a").focus();
}

document.addEventListener("keydown", (event) => {
  const typing = event.target.matches("textarea, select, input:not([type=checkbox])");
  if (typing && event.key === "Escape") event.target.blur();
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;

  const box = event.target.closest("[data-row]")?.querySelector("[type=checkbox]");
  const control = document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  if (event.key === "j") move(1);
  else if (event.key === "k") move(-1);
  else if (event.key === "x") box?.click();
  else if (control?.matches("a")) control.click();
  else if (control) {
    if (!selected().length) box?.click();
    control.focus();
  } else return;
  event.preventDefault();
});

document.addEventListener("change", () => {
  const label = document.getElementById("selected");
  if (label) label.textContent = `${selected().length} selected`;
});

// The counts stay live, but the list does not move under a selection.
document.addEventListener("htmx:before:swap", ({ detail: { tasks } }) => {
  const list = tasks.findIndex((task) => task.type === "main");
  if (list >= 0 && selected().length) tasks.splice(list, 1);
});
