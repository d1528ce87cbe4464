// A button with `data-copy` copies that attribute's text or, if it is empty, the code beside it.

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Browsers give a page that is served over plain HTTP only the older way.
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill, { once: true });
  if (!document.execCommand("copy")) throw new Error("The browser refused to copy.");
}

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-copy]");
  if (!button) return;
  const code = button.closest(".code")?.querySelector("pre").textContent.replace(/\n$/, "");
  button.ariaLive = "polite";
  button.textContent = await copy(button.dataset.copy || code).then(() => "Copied", () => "Not copied");
  setTimeout(() => (button.textContent = "Copy"), 2000);
});
