// Following an open chat's stream of events, and noticing when it has died without a word.

const SILENCE = 15_000; // Milliseconds. The server sends a heartbeat every 6 seconds.

export function follow(stream) {
  // The chat has been deleted, or the member's right to it has changed. The page that loads says so.
  // Whoever deleted it is being taken elsewhere, and a reload would cancel that.
  let isDeleting = false;
  document.addEventListener("htmx:before:request", ({ target }) => {
    isDeleting ||= "deletes" in (target.dataset ?? {});
  });
  document.addEventListener("htmx:response:error", ({ target }) => {
    if ("deletes" in (target.dataset ?? {})) isDeleting = false;
  });
  const reload = () => isDeleting || location.reload();
  stream.addEventListener("gone", reload);

  const offline = document.getElementById("offline");
  for (const failure of ["htmx:sse:error", "htmx:response:error", "htmx:error"]) {
    stream.addEventListener(failure, ({ detail }) => {
      if ([401, 403, 404].includes(detail.status ?? detail.ctx?.response?.status)) reload();
      else offline.hidden = false;
    });
  }

  // A router that forgets a connection, or a laptop that sleeps, closes nothing.
  let connection, request, watchdog, position;
  function heard() {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => {
      if (!document.hidden) {
        offline.hidden = false;
        connection?.reader?.cancel();
        (connection ? connection.abortController : request)?.abort();
      }
      heard();
    }, SILENCE);
  }
  stream.addEventListener("htmx:config:request", ({ detail: { ctx } }) => {
    [connection, request] = [null, ctx.request];
    request.cache = "no-store"; // Or Firefox makes the next request wait for the dead one.
    if (position) request.headers["Last-Event-ID"] = position; // Its address has the page's first.
    heard();
  });
  stream.addEventListener("htmx:after:sse:connection", ({ detail }) => {
    connection = detail.connection;
    offline.hidden = true;
    heard();
  });
  document.addEventListener("visibilitychange", heard);

  // Of a reply that is being written, the server sends only the lines that have changed.
  let draft = [];
  stream.addEventListener("htmx:before:sse:message", ({ detail: { message } }) => {
    heard();
    position = message.id || position;
    const [changes, kept, rest] = message.data.split(/<!--draft (\d+)-->/);
    if (!kept) return;
    draft = [...draft.slice(0, kept), ...rest.split("\n").slice(1)];
    message.data = changes + draft.join("\n");
  });

  stream.addEventListener("htmx:after:sse:message", () => {
    const { title } = document.getElementById("standing").dataset;
    if (document.querySelector(".chat-title").textContent === title) return;
    for (const place of document.querySelectorAll(".chat-title")) place.textContent = title;
    document.querySelector("input[name=title]")?.setAttribute("value", title);
    document.title = `${title} · agentstate`;
  });
}
