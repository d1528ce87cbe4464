// Adds files to a collection one at a time, so that there can be any number, and none stops another.

const MAX_SIZE = 50 * 2 ** 20;
const LITTER = /(^|\/)(\.|~\$|thumbs\.db|desktop\.ini|__macosx)/i;

const form = document.getElementById("adding");
const [bar, report] = [form.querySelector("progress"), form.querySelector("[role=status]")];
const inputs = [...form.querySelectorAll("[type=file]")];
const pathOf = (file) => file.webkitRelativePath;
const isLitter = (file) => LITTER.test(pathOf(file).replace(/^[^/]*/, ""));

const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

function tell(sentence, className = "") {
  return report.appendChild(element("p", { className, textContent: sentence }));
}

async function post(url, body) {
  const headers = { "X-CSRFToken": document.body.dataset.csrf, "HX-Request": "true" };
  try {
    return await (await fetch(url, { method: "POST", headers, body })).json();
  } catch {
    return { detail: "It could not be sent. Press Add to try again." };
  }
}

async function send(file, fields) {
  if (file.size > MAX_SIZE) return { detail: "It is larger than 50 MiB." };
  fields.set("file", file);
  fields.set("path", pathOf(file));
  return post(form.action, fields);
}

// A policy that was withdrawn from the folder would otherwise go on answering unnoticed.
async function tellOfMissing(files) {
  const paths = files.map(pathOf).filter(Boolean).join("\n");
  if (!paths) return;
  const { missing = [], detail } = await post(form.dataset.missing, new URLSearchParams({ paths }));
  if (detail) tell(`The folder’s list of files: ${detail}`, "problem");
  for (const { name, url } of missing) {
    const link = element("a", { href: url, target: "_blank", textContent: name });
    tell(" has left its folder, but is still in use. Open it to delete it.", "problem").prepend(link);
  }
}

async function add(files) {
  const fields = new FormData(form);
  const counts = { added: 0, updated: 0, unchanged: 0 };
  let hasFailed = false;
  for (const file of files) {
    const answer = await send(file, fields);
    if (answer.field) return tell(answer.detail, "problem");
    if (answer.change) counts[answer.change] += 1;
    else tell(`${pathOf(file) || file.name}: ${answer.detail}`, "problem");
    hasFailed ||= !answer.change;
    bar.value += 1;
  }
  tell(`${counts.added} added, ${counts.updated} updated, ${counts.unchanged} unchanged.`);
  await tellOfMissing(files);
  if (!hasFailed) for (const input of inputs) input.value = "";
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (form.ariaBusy) return;
  report.replaceChildren();
  const files = inputs.flatMap((input) => [...input.files]).filter((file) => !isLitter(file));
  if (!files.length) return tell("Choose files or a folder first.", "problem");
  form.ariaBusy = "true";
  Object.assign(bar, { max: files.length, value: 0, hidden: false });
  await add(files);
  form.ariaBusy = null;
  bar.hidden = true;
  document.getElementById("documents").dispatchEvent(new Event("added"));
});

addEventListener("beforeunload", (event) => form.ariaBusy && event.preventDefault());
