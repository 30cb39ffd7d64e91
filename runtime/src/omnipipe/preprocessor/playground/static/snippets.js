// A question as a curl command or a Python program. Both read its files from the current folder.

import { apiKey, urlOf } from "./api.js";
import { byId } from "./dom.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** The body, in which each file is a mark that no message can contain, and a way to fill them. */
function marked(question) {
  const mark = crypto.getRandomValues(new Uint32Array(4)).join("");
  const body = question.bodyWith(question.attachments.map((_, index) => `${mark}-${index}-`));
  const fill = (text, before, replace) =>
    text.replace(new RegExp(`${before}${mark}-(\\d+)-`, "g"), (_, index) =>
      replace(question.attachments[index].file.name),
    );
  return [JSON.parse(JSON.stringify(body)), fill];
}

function curl(question) {
  const [body, fill] = marked(question);
  if (body.audio) body.audio.format = "wav";
  // In a here-document the shell reads these three characters, and nothing else.
  const json = JSON.stringify(body, null, 2).replace(/[\\$`]/g, "\\$&");
  const content = (name) => `data:;base64,$(base64 <${quoted(name)} | tr -d '\\n')`;
  const key = apiKey() ? ` \\\n  -H "Authorization: Bearer $OMNIPIPE_API_KEY"` : "";
  const url = quoted(urlOf("v1/chat/completions"));
  return `curl ${url}${key} \\\n  --json @- <<EOF\n${fill(json, "", content)}\nEOF\n`;
}

function literal(value, indent = "") {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value !== "object") return JSON.stringify(value);
  const [isList, inner] = [Array.isArray(value), `${indent}    `];
  const lines = Object.entries(value).map(([key, each]) => {
    return `${inner}${isList ? "" : `${JSON.stringify(key)}: `}${literal(each, inner)},\n`;
  });
  return `${isList ? "[" : "{"}\n${lines.join("")}${indent}${isList ? "]" : "}"}`;
}

function python(question) {
  const [body, fill] = marked(question);
  if (body.audio) body.audio.format = "wav";
  const fields = Object.entries(body).map(([name, v]) => `    ${name}=${literal(v, "    ")},\n`);
  const call = fill(fields.join(""), '"', (name) => `data_url(${JSON.stringify(name)}) + "`);
  const key = apiKey() ? 'os.environ["OMNIPIPE_API_KEY"]' : '"unused"';
  const reader = `
def data_url(name):
    return "data:;base64," + base64.b64encode(Path(name).read_bytes()).decode()

`;
  const save = `Path("answer.wav").write_bytes(base64.b64decode(message.audio.data))\n`;
  return `import base64
${apiKey() ? "import os\n" : ""}from pathlib import Path

from openai import OpenAI

${question.attachments.length ? reader : ""}
client = OpenAI(base_url=${JSON.stringify(urlOf("v1"))}, api_key=${key})
reply = client.chat.completions.create(
${call.replace(/\) \+ "",$/gm, "),")})
message = reply.choices[0].message
print(message.content or message.tool_calls)
${body.audio ? save : ""}`;
}

export const LANGUAGES = { curl, Python: python };

/** A page that is not served over HTTPS has no clipboard, so the code is shown as well. */
export async function copyAs(language, question) {
  const code = LANGUAGES[language](question);
  const copied = await navigator.clipboard?.writeText(code).then(() => true, () => false);
  byId("snippet-title").textContent = copied ? `Copied as ${language}` : `Copy this ${language}`;
  byId("snippet-code").textContent = code;
  byId("snippet").showModal();
  if (!copied) getSelection().selectAllChildren(byId("snippet-code"));
}
