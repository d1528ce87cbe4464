// Sends a form's files by XMLHttpRequest, which reports its progress where `fetch` cannot.

function upload(url, { method, headers, body, signal }) {
  const [request, bar] = [new XMLHttpRequest(), document.getElementById("upload")];
  request.open(method, url);
  for (const header of Object.entries(headers)) request.setRequestHeader(...header);
  request.upload.onprogress = ({ loaded, total }) => (bar.value = loaded / total);
  request.onloadend = () => bar.removeAttribute("value");
  signal.addEventListener("abort", () => request.abort());
  return new Promise((resolve, reject) => {
    request.onerror = () => reject(new TypeError("The upload failed."));
    request.onabort = () => reject(signal.reason);
    request.onload = () => {
      const lines = request.getAllResponseHeaders().trim().split("\r\n");
      const headers = lines.map((line) => line.split(/: (.*)/, 2));
      resolve(new Response(request.responseText || null, { status: request.status, headers }));
    };
    request.send(body);
  });
}

document.addEventListener("htmx:config:request", ({ target, detail: { ctx } }) => {
  if (!(target.matches("form") && target.querySelector("[type=file]")?.files.length)) return;
  ctx.fetch = upload;
  ctx.request.timeout = 0; // A large file on a slow line takes longer than htmx would wait.
});
