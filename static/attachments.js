// The files that go with a message: picked, dropped or pasted, and each removable.

import { clearNotices, say } from "./notices.js";

const SIZE = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const sizeOf = ({ size }) => (size < 2 ** 20 ? `${Math.ceil(size / 1024)} KB` : `${SIZE.format(size / 2 ** 20)} MB`);
const isSame = (a, b) => ["name", "size", "lastModified"].every((key) => a[key] === b[key]);

// Keeps `input.files` as the list, and calls `changed` when it changes. Returns ways to change it.
export function attachTo(input, changed) {
  const { maxSize, maxCount } = input.dataset;
  let chosen = [];

  function set(files) {
    const list = new DataTransfer();
    for (const file of (chosen = files)) list.items.add(file);
    input.files = list.files;
    document.getElementById("chosen").replaceChildren(...chosen.map(chipFor));
    changed();
  }

  const remove = (files) => set(chosen.filter((file) => !files.includes(file)));

  function chipFor(file) {
    const chip = document.getElementById("chip").content.firstElementChild.cloneNode(true);
    const [name, size] = chip.querySelectorAll("span");
    [name.textContent, size.textContent] = [file.name, sizeOf(file)];
    chip.querySelector("button").ariaLabel = `Remove ${file.name}`;
    chip.querySelector("button").addEventListener("click", () => {
      remove([file]);
      input.form.elements.content.focus();
    });
    return chip;
  }

  function add(files, problems = []) {
    const all = [...chosen];
    for (const file of files) {
      if (all.some((other) => isSame(file, other))) continue;
      if (file.size > maxSize) problems.push(`${file.name} is larger than ${maxSize / 2 ** 20} MiB.`);
      else if (all.length >= maxCount) problems.push(`A message has at most ${maxCount} files.`);
      else all.push(file);
    }
    set(all);
    problems.length ? say([...new Set(problems)].join(" ")) : clearNotices();
  }

  input.addEventListener("change", () => add([...input.files]));
  input.addEventListener("cancel", () => set(chosen));
  input.form.addEventListener("reset", () => setTimeout(set, 0, [])); // Once the text has gone too.

  // Cells copied from a spreadsheet come with a picture of themselves. Their text is what was meant.
  document.addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    if (!files.length || (types.includes("text/html") && types.includes("text/plain"))) return;
    event.preventDefault();
    add([...files]);
  });

  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  const showTarget = (isShown) => document.body.classList.toggle("dropping", isShown);
  document.addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    showTarget(true);
  });
  document.addEventListener("dragleave", (event) => event.relatedTarget || showTarget(false));
  document.addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    showTarget(false);
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    const folders = items.filter((item) => item.webkitGetAsEntry()?.isDirectory);
    add(
      items.filter((item) => !folders.includes(item)).map((item) => item.getAsFile()),
      folders.map((item) => `${item.getAsFile().name} is a folder. Drop the files that are in it.`),
    );
  });

  // The text outlasts the page, but a browser cannot keep files for the next one.
  addEventListener("beforeunload", (event) => chosen.length && event.preventDefault());
  return { add, remove };
}
