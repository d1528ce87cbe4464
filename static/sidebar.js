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
  const open = chats.querySelector("[aria-current]");
  // Not scrollIntoView, which would also move the place that Tab starts from.
  const showOpen = () => {
    if (!open) return;
    const [list, link] = [chats, open].map((element) => element.getBoundingClientRect());
    chats.scrollTop += Math.min(link.top - list.top, Math.max(0, link.bottom - list.bottom));
  };
  if (open) chats.scrollTop = sessionStorage.getItem(memo);
  showOpen();
  chats.closest("#sidebar").addEventListener("toggle", showOpen); // On a phone, it starts closed.
  chats.addEventListener("click", () => sessionStorage.setItem(memo, chats.scrollTop));
}

// The unread marks follow what happens in other chats, for as long as someone looks at the page.
const unread = document.getElementById("unread");
async function refreshUnread() {
  if (document.hidden) return;
  const answer = await fetch(unread.dataset.source, { redirect: "error" }).catch(() => null);
  if (!answer?.ok) return;
  const others = (await answer.json()).chats.filter((id) => !location.pathname.includes(id));
  unread.hidden = !others.length;
  unread.querySelector(".count").textContent = others.length > 99 ? "99+" : others.length;
  for (const mark of document.querySelectorAll(".unread")) {
    const isUnread = others.includes(mark.dataset.chat);
    if (isUnread && mark.hidden) mark.parentElement.querySelector(".dot")?.remove(); // Its run has moved on.
    mark.hidden = !isUnread;
  }
}
if (unread) {
  document.addEventListener("visibilitychange", refreshUnread);
  setInterval(refreshUnread, 20_000);
}
