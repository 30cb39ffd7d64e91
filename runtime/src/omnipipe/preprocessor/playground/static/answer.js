// One streamed answer on the page, with its reasoning and tool calls set apart from its text.

import { element, note } from "./dom.js";
import { speaker } from "./speaker.js";

const CUT_BY = {
  max_tokens: "The answer was cut at the most tokens in Settings.",
  default_max_tokens: "The answer was cut at the server's default length; Settings can raise it.",
  context_length: "The answer was cut because the model's context is full.",
  "audio.max_frames": "The speech was cut at its longest length.",
};

export class Answer {
  #thoughts = element("div", { className: "text" });
  #reasoning = element(
    "details",
    { className: "box reasoning", open: true, hidden: true },
    element("summary", {}, "Reasoning"),
    this.#thoughts,
  );
  #text = element("div", { className: "text answer" });
  #calls = [];
  #rate;

  view = element("article", { className: "message", ariaBusy: "true" }, this.#reasoning, this.#text);
  sounds = [];

  add(chunk) {
    this.details ??= chunk.details;
    this.usage ??= chunk.usage;
    const [{ delta, length_limit } = { delta: {} }] = chunk.choices;
    if (delta.reasoning_content) {
      this.#reasoning.hidden = false;
      this.#thoughts.append(delta.reasoning_content);
    }
    const text = this.#text.hasChildNodes() ? delta.content : delta.content?.trimStart();
    if (text) this.#text.append(text);
    delta.tool_calls?.forEach((part) => this.#addToCall(part));
    this.#rate ??= delta.audio?.sample_rate;
    if (delta.audio?.data) {
      this.sounds.push(delta.audio.data);
      speaker().play(delta.audio.data, this.#rate);
    }
    if (length_limit) this.view.append(note(CUT_BY[length_limit]));
  }

  replay() {
    speaker().stop();
    this.sounds.forEach((sound) => speaker().play(sound, this.#rate));
  }

  /** As the next request sends it back. Calls go only together with their results. */
  message(withCalls) {
    const message = { role: "assistant", content: this.#text.textContent };
    if (!withCalls) return message;
    const tool_calls = this.#calls.map(({ id, name, shown }) => {
      return { id, type: "function", function: { name, arguments: shown.textContent } };
    });
    return { ...message, reasoning_content: this.#thoughts.textContent || undefined, tool_calls };
  }

  /** Null if it called no tool. `send` gets a message for each call. */
  resultsForm(send) {
    if (!this.#calls.length) return null;
    const inputs = this.#calls.map(({ name, box }) => {
      const label = `The result of ${name}`;
      return box.appendChild(element("input", { ariaLabel: label, placeholder: label }));
    });
    const submit = element("button", { className: "latest" }, "Send the results");
    const form = element("form", { className: "message" }, ...this.#calls.map(({ box }) => box));
    form.append(element("div", { className: "row" }, submit));
    form.onsubmit = (event) => {
      event.preventDefault();
      if (!submit.isConnected) return;
      inputs.forEach((input) => (input.readOnly = true));
      send(this.#calls.map(({ id }, at) => ({ role: "tool", tool_call_id: id, content: inputs[at].value })));
    };
    return form;
  }

  #addToCall({ index, id, function: { name, arguments: text } }) {
    if (!this.#calls[index]) {
      const shown = element("pre", { className: "code" });
      const title = element("strong", { className: "code" }, name);
      const box = element("div", { className: "box tool-call" }, note("Tool call"), title, shown);
      this.#calls[index] = { id, name, shown, box: this.view.appendChild(box) };
    }
    this.#calls[index].shown.append(text);
  }
}
