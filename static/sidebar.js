// The sidebar's shortcuts, and its place in the list of chats, which outlasts going to one of them.

document.addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey) || event.altKey) return;
  const keys = `Control+${event.shiftKey ? "Shift+" : ""}${event.key.toUpperCase()}`;
  const link = document.querySelector(`[aria-keyshortcuts="${CSS.escape(keys)}"]`);
  if (!link) return;
  event.preventDefault();
  link.click();
});

const chats = document.querySelector("#sidebar .chats");
if (chats) {
  const memo = `sidebar:${document.body.dataset.member}`;
  if (chats.querySelector("[aria-current]")) chats.scrollTop = sessionStorage.getItem(memo);
  chats.addEventListener("click", () => sessionStorage.setItem(memo, chats.scrollTop));
}
