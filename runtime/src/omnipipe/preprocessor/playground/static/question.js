// A conversation and its settings, as the body of a chat completion request.

import { byId } from "./dom.js";
import { can, card, settings, tools } from "./model.js";

const PLACE = /messages\[(\d+)\]\.content\[(\d+)\]/g;

export class Question {
  /** A user's message has `text` and `attachments`; any other is in the API's own shape. */
  constructor(messages) {
    const { system, temperature, maxTokens, voice, reasoning } = settings();
    this.messages = [...(system ? [{ role: "system", content: system }] : []), ...messages];
    this.fields = {
      model: card().id,
      temperature,
      max_completion_tokens: maxTokens,
      reasoning_effort: reasoning,
      tools: tools(),
    };
    if (can("speech") && byId("speak").checked) {
      this.fields.modalities = ["text", "audio"];
      this.fields.audio = { voice, format: "pcm16" };
    }
  }

  get attachments() {
    return this.messages.flatMap((message) => message.attachments ?? []);
  }

  /** `sources` has a URL for each of `attachments`. */
  bodyWith(sources) {
    const unused = [...sources];
    const messages = this.messages.map((message) => {
      if (!message.attachments) return message;
      const content = message.attachments.map((each) => each.part(unused.shift()));
      if (message.text) content.push({ type: "text", text: message.text });
      return { role: "user", content };
    });
    return { ...this.fields, messages };
  }

  async body() {
    return this.bodyWith(await Promise.all(this.attachments.map((each) => each.dataUrl())));
  }

  /** The server's words, with a file's name where they point at its content part. */
  namingFiles(text) {
    const named = (place, message, part) => this.messages[message]?.attachments?.[part]?.file.name;
    return text.replace(PLACE, (...found) => named(...found) ?? found[0]);
  }
}
