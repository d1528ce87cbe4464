// Telling the person that something did not work.

export const clearNotices = () => document.getElementById("notices")?.replaceChildren();

export function say(sentence) {
  const notice = Object.assign(document.createElement("p"), {
    className: "notice error",
    textContent: sentence,
  });
  document.getElementById("notices")?.replaceChildren(notice);
  notice.scrollIntoView({ block: "nearest" });
}
