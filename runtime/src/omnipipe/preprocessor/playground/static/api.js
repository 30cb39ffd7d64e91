// The server's public API. URLs are relative to the page, which may be behind a path prefix.

import { byId } from "./dom.js";

const KEY = "omnipipe-api-key";

export const apiKey = () => sessionStorage.getItem(KEY);
export const urlOf = (path) => new URL(path, document.baseURI).href;

/** A GET, or a POST if there is a body. It asks for a key for as long as the server wants one. */
export async function request(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  if (apiKey()) headers.Authorization = `Bearer ${apiKey()}`;
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const reply = await fetch(urlOf(path), { ...options, headers, signal }).catch((error) => {
    throw error instanceof TypeError ? new Error("The server cannot be reached.") : error;
  });
  if (reply.ok) return reply;
  const failure = await reply.json().catch(() => null);
  const message = failure?.error?.message ?? `The server answered with status ${reply.status}.`;
  if (reply.status === 401 && (await askForKey(message))) return request(path, body, signal);
  throw new Error(message);
}

/** The events of a streamed reply. */
export async function* events(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error("The answer broke off.");
}

function askForKey(refusal) {
  const dialog = byId("key-dialog");
  Object.assign(byId("key-problem"), { textContent: refusal, hidden: !apiKey() });
  byId("key").value = dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    const closed = () => {
      if (dialog.returnValue) sessionStorage.setItem(KEY, byId("key").value.trim());
      resolve(Boolean(dialog.returnValue));
    };
    dialog.addEventListener("close", closed, { once: true });
  });
}
