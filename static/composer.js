// The box in which a message is written. What is typed there outlasts a reload and a failed send.

import { attachTo } from "./attachments.js";

const SLOW = 300; // Milliseconds, after which a send shows that it is under way.

// On a phone, Enter begins a new line. Safari reports the Enter that ends a composition as 229.
export function sendOnEnter(event) {
  const isComposing = event.isComposing || event.keyCode === 229;
  if (event.key !== "Enter" || event.shiftKey || isComposing || !matchMedia("(hover: hover)").matches) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

function editLast() {
  const button = [...document.querySelectorAll("[data-edit]")].at(-1);
  if (!button?.closest(".message").querySelector(".editing")) button?.click();
}

export function setUp(composer, whenSent) {
  const { content, key, files } = composer.elements;
  const place = `unsent:${document.body.dataset.member}:${composer.getAttribute("action")}`;
  const sending = document.getElementById("sending");
  const options = [...composer.elements].filter((element) => element.type === "checkbox");
  let sent;

  // One key for one text: a double click or a retry sends it once, a changed text is new.
  const changed = () => {
    key.value = crypto.getRandomValues(new Uint32Array(4)).join("-");
    const ticked = options.filter((box) => box.checked).map((box) => box.name);
    sessionStorage.setItem(place, JSON.stringify([content.value, key.value, ticked]));
  };
  const unsent = JSON.parse(sessionStorage.getItem(place));
  if (content.value) changed(); // It was typed before this script had arrived.
  else if (unsent?.[0]) {
    [content.value, key.value] = unsent;
    // A text that was meant for a private chat must not come back without that.
    for (const box of options) box.checked = unsent[2]?.includes(box.name);
  }

  const removeFiles = attachTo(files, changed);

  for (const field of [content, ...options]) field.addEventListener("input", changed);
  content.addEventListener("keydown", (event) => {
    sendOnEnter(event);
    if (event.key === "ArrowUp" && !content.value) editLast();
  });

  // The buttons in the composer make requests of their own.
  const on = (name, act) =>
    composer.addEventListener(`htmx:${name}`, (event) => event.target === composer && act(event.detail.ctx, event));
  on("config:request", (ctx, event) => content.value.trim() || files.files.length || event.preventDefault());
  on("before:request", (ctx) => {
    const timer = setTimeout(() => (sending.hidden = false), SLOW);
    sent = { ctx, timer, text: content.value, files: [...files.files] };
    for (const part of sending.querySelectorAll("progress, button")) part.hidden = !sent.files.length;
  });
  on("after:request", (ctx) => {
    if (ctx.response.status >= 400) return;
    if (content.value.startsWith(sent.text)) content.value = content.value.slice(sent.text.length);
    removeFiles(sent.files);
    whenSent();
  });
  on("finally:request", () => {
    clearTimeout(sent?.timer);
    sending.hidden = true;
  });
  sending.querySelector("button").addEventListener("click", () => {
    sent.ctx.isCancelled = true;
    sent.ctx.request.abort();
  });

  for (const example of document.querySelectorAll("[data-example]")) {
    example.addEventListener("click", () => {
      if (content.value !== example.textContent) {
        content.value = example.textContent;
        changed();
      }
      composer.requestSubmit();
    });
  }
}
