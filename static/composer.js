// The box in which a message is written. What is typed there outlasts a reload and a failed send.

import { attachTo } from "./attachments.js";

const SLOW = 300; // Milliseconds, after which a send shows that it is under way.

// Not whether it can hover: a desktop with no mouse cannot, and some browsers say so wrongly.
export const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

// On a phone, Enter begins a new line. Safari reports the Enter that ends a composition as 229.
export function sendOnEnter(event) {
  const isComposing = event.isComposing || event.keyCode === 229;
  if (event.key !== "Enter" || event.shiftKey || isComposing || isTouchScreen()) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

function editLast() {
  const button = [...document.querySelectorAll("[data-edit]")].at(-1);
  if (!button?.closest(".message").querySelector(".editing")) button?.click();
}

export function setUp(composer, whenSent) {
  const { content, key, files } = composer.elements;
  const place = `unsent:${document.body.dataset.member}:${new URL(composer.getAttribute("action"), location).pathname}`;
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
  else if (unsent) {
    [content.value, key.value] = unsent;
    // A text that was meant for a private chat must not come back without that.
    for (const box of options) box.checked = unsent[2]?.includes(box.name);
  }

  const attached = attachTo(files, changed);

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
    attached.remove(sent.files);
    if (!content.value) sessionStorage.removeItem(place); // The next new chat starts with no tick.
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

  // A queued message that is taken back returns to the box, with its files.
  document.addEventListener("htmx:after:request", async ({ detail: { ctx } }) => {
    const text = ctx.sourceElement.dataset?.takesBack;
    if (text === undefined || ctx.response.status >= 400) return;
    content.value = [text, content.value].filter(Boolean).join("\n\n");
    changed();
    const download = async (link) => new File([await (await fetch(link)).blob()], link.download);
    attached.add(await Promise.all([...ctx.takenFiles].map(download)));
  });
  document.addEventListener("htmx:before:request", ({ target, detail: { ctx } }) => {
    ctx.takenFiles = target.closest?.(".queued")?.querySelectorAll("a[download]");
  });

  // Choosing an agent swaps only the page's middle, so the text, the ticks and the files stay.
  const welcome = document.querySelector(".welcome");
  const onAgent = () => {
    const agent = composer.elements.agent.value;
    content.placeholder = `Message ${agent}`;
    history.replaceState(null, "", `?agent=${encodeURIComponent(agent)}`);
    changed();
    if (!isTouchScreen()) content.focus();
  };
  if (welcome) new MutationObserver(onAgent).observe(welcome, { childList: true });

  document.addEventListener("click", ({ target }) => {
    if (!target.matches("[data-example]")) return;
    if (content.value !== target.textContent) {
      if (content.value.trim() && !confirm("Send this example in place of what you have typed?")) return;
      content.value = target.textContent;
      changed();
    }
    composer.requestSubmit();
  });
}
