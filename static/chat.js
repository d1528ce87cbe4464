// The composer, and keeping the newest message in view.

const composer = document.getElementById("composer");
const scroller = document.getElementById("scroller");

if (composer) {
  const { content, key, files } = composer.elements;
  const place = `unsent:${document.body.dataset.member}:${composer.getAttribute("action")}`;
  let sent = "";

  // One key for one text: a double click or a retry sends it once, a changed text is new.
  const changed = () => {
    key.value = crypto.getRandomValues(new Uint32Array(4)).join("-");
    sessionStorage.setItem(place, JSON.stringify([content.value, key.value]));
  };
  const unsent = JSON.parse(sessionStorage.getItem(place));
  if (unsent?.[0] && !content.value) [content.value, key.value] = unsent;

  const chosen = document.getElementById("chosen");
  const showFiles = () => {
    chosen.firstElementChild.textContent = [...files.files].map((file) => file.name).join(", ");
    chosen.hidden = !files.files.length;
    changed();
  };
  const clearFiles = () => {
    files.value = "";
    showFiles();
  };
  files.addEventListener("change", showFiles);
  chosen.lastElementChild.addEventListener("click", clearFiles);

  content.addEventListener("input", changed);
  content.addEventListener("keydown", (event) => {
    const hasKeyboard = matchMedia("(hover: hover)").matches;
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || !hasKeyboard) return;
    event.preventDefault();
    if (content.value.trim() || files.files.length) composer.requestSubmit();
  });
  composer.addEventListener("htmx:config:request", (event) => {
    if (event.target !== composer) return;
    sent = content.value;
    if (!sent.trim() && !files.files.length) event.preventDefault();
  });
  composer.addEventListener("htmx:after:request", ({ target, detail: { ctx } }) => {
    if (target !== composer || ctx.response.status >= 400) return;
    if (content.value.startsWith(sent)) content.value = content.value.slice(sent.length);
    clearFiles();
    scroller?.scrollTo({ top: scroller.scrollHeight });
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

if (scroller) {
  const column = scroller.firstElementChild;
  let following = !location.hash;
  let lastTop = 0;
  scroller.addEventListener("scroll", () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
    following = atEnd || (following && scroller.scrollTop >= lastTop);
    lastTop = scroller.scrollTop;
  });
  // Someone who opens a fold or asks for earlier messages wants to read them.
  column.addEventListener("click", ({ target }) => {
    if (target.closest("summary, #earlier, .actions")) following = false;
  });
  new ResizeObserver(() => {
    if (following) scroller.scrollTop = scroller.scrollHeight;
  }).observe(column);
}

// The chat was deleted or is no longer shared. The page that loads says so.
// Whoever deleted it is being taken elsewhere, and a reload would cancel that.
let isDeleting = false;
document.addEventListener("htmx:before:request", ({ target }) => {
  isDeleting ||= "deletes" in target.dataset;
});
document.getElementById("stream")?.addEventListener("gone", () => isDeleting || location.reload());

const offline = document.getElementById("offline");
if (offline) {
  document.addEventListener("htmx:sse:error", () => (offline.hidden = false));
  document.addEventListener("htmx:after:sse:connection", () => (offline.hidden = true));
}
