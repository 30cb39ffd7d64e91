// A live call over /v1/realtime.

import { apiKey, urlOf } from "./api.js";
import { callPanel } from "./details.js";
import { openMicrophone, openPicture } from "./devices.js";
import { byId, element, errorNote, follow, note } from "./dom.js";
import { can, card, loadModels, settings } from "./model.js";
import { silence, speaker } from "./speaker.js";

/** The key is sent as a subprotocol, whose name must be an HTTP token. */
const SEPARATOR = /[^\w!#$%&'*+.^`|~-]/;

const complain = (message) => byId("transcript").append(errorNote(message));
const showState = (text) => (byId("call-state").textContent = text);

class Call {
  #socket;
  #lines = new Map();
  /** By device, a promise of the function that turns it off. */
  #devices = {};
  /** The answer that is being spoken: its item, and the seconds received of it. */
  #spoken = null;
  #silenced = new Set();
  /** Each frame's thumbnail, by its `place` in an answer's details. All stay until the next call. */
  #thumbnails = new Map();
  #isAnswering = false;

  constructor(onEnd) {
    const url = urlOf(`v1/realtime?${new URLSearchParams({ model: card().id })}`);
    if (SEPARATOR.test(apiKey() ?? "")) {
      throw new Error("A browser cannot open a call with an API key that has =, / or another separator.");
    }
    const key = apiKey() ? [`openai-insecure-api-key.${apiKey()}`] : [];
    this.#socket = new WebSocket(url.replace(/^http/, "ws"), ["realtime", ...key]);
    this.#socket.onopen = () => this.#begin();
    this.#socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    this.#socket.onclose = ({ reason }) => {
      complain(`The call ended: ${reason || "the server refused it, or the connection was lost"}`);
      onEnd();
    };
  }

  hangUp() {
    this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
    Object.keys(this.#devices).forEach((name) => this.#use(name, null));
    silence();
  }

  showPicture() {
    const source = byId("picture").value;
    const send = (image_url, thumbnail) => {
      const id = `frame_${this.#thumbnails.size}`;
      this.#thumbnails.set(`${id}.content[0]`, thumbnail);
      this.#addItem({ type: "input_image", image_url }, id);
    };
    this.#use("picture", source && openPicture(source, send));
  }

  type(text) {
    if (this.#isAnswering) this.#send("response.cancel");
    this.#interrupt();
    this.#line(Symbol(), "user").append(text);
    this.#addItem({ type: "input_text", text });
    this.#send("response.create");
  }

  #begin() {
    const { system, temperature, maxTokens, voice, reasoning } = settings();
    const audio = {};
    if (can("audio")) audio.input = { transcription: { model: card().id } };
    if (can("speech")) audio.output = { voice };
    const output_modalities = [can("speech") ? "audio" : "text"];
    const session = {
      type: "realtime",
      instructions: system,
      temperature,
      max_output_tokens: maxTokens,
      reasoning: reasoning && { effort: reasoning },
      output_modalities,
      audio,
      return_details: true,
    };
    this.#send("session.update", { session });
    if (can("audio")) {
      const send = (sound) => this.#send("input_audio_buffer.append", { audio: sound });
      this.#use("microphone", openMicrophone(send));
    }
    this.showPicture();
    showState("Connected");
  }

  #use(name, opening) {
    this.#devices[name]?.then((turnOff) => turnOff?.());
    const failed = (error) => complain(`The ${name} did not start: ${error.message}`);
    this.#devices[name] = opening ? opening.catch(failed) : null;
  }

  #receive(event) {
    switch (event.type) {
      case "input_audio_buffer.speech_started":
        this.#interrupt();
        return showState("Listening…");
      case "input_audio_buffer.committed":
        return this.#line(event.item_id, "user").append("…");
      case "conversation.item.input_audio_transcription.completed":
        return this.#line(event.item_id, "user").replaceChildren(event.transcript.trim());
      case "response.created":
        this.#isAnswering = true;
        return showState("Answering…");
      case "response.output_text.delta":
      case "response.output_audio_transcript.delta":
        return this.#line(event.item_id, "model").append(event.delta);
      case "response.output_audio.delta":
        return this.#play(event);
      case "conversation.item.truncated":
        return this.#line(event.item_id, "model").after(note("Interrupted."));
      case "response.done":
        this.#isAnswering = false;
        this.#showDetails(event.response);
        if (event.response.status === "failed") complain(event.response.status_details.error.message);
        return event.response.status === "cancelled" || showState("Connected");
      case "conversation.item.input_audio_transcription.failed":
      case "error":
        return event.error.code === "response_cancel_not_active" || complain(event.error.message);
    }
  }

  #showDetails(response) {
    const line = this.#lines.get(response.output[0]?.id);
    if (line && response.details) line.parentElement.append(callPanel(response, this.#thumbnails));
  }

  #play({ item_id, delta }) {
    if (this.#silenced.has(item_id)) return;
    if (this.#spoken?.item_id !== item_id) this.#spoken = { item_id, seconds: 0 };
    this.#spoken.seconds += speaker().play(delta);
  }

  /** Stops the speaker, and tells the server how much of the answer was heard. */
  #interrupt() {
    if (this.#spoken && (speaker().waiting || this.#isAnswering)) {
      const { item_id, seconds } = this.#spoken;
      const audio_end_ms = Math.floor(1000 * Math.max(0, seconds - speaker().waiting));
      this.#send("conversation.item.truncate", { item_id, content_index: 0, audio_end_ms });
      this.#silenced.add(item_id);
    }
    this.#spoken = null;
    silence();
  }

  #line(id, role) {
    if (!this.#lines.has(id)) {
      const text = element("div", { className: "text" });
      byId("transcript").append(element("article", { className: `message ${role}` }, text));
      this.#lines.set(id, text);
    }
    return this.#lines.get(id);
  }

  #addItem(part, id) {
    const item = { id, type: "message", role: "user", content: [part] };
    this.#send("conversation.item.create", { item });
  }

  #send(type, fields) {
    if (this.#socket.readyState !== WebSocket.OPEN) return;
    this.#socket.send(JSON.stringify({ type, ...fields }));
  }
}

let call = null;

function setCall(next) {
  call?.hangUp();
  call = next;
  byId("dial").hidden = Boolean(call);
  byId("hang-up").hidden = byId("typed").hidden = !call;
  byId("mute").hidden = !call || !can("audio");
  byId(call ? "typed" : "dial").focus();
  showState(call ? "Connecting…" : "");
}

async function dial() {
  byId("transcript").replaceChildren();
  try {
    // A WebSocket cannot show why it was refused, so the key is checked over HTTP.
    await loadModels();
    setCall(new Call(() => setCall(null)));
  } catch (error) {
    complain(error.message);
  }
}

export function setUpCall() {
  follow(byId("transcript"));
  if (!navigator.mediaDevices?.getDisplayMedia) byId("picture").lastElementChild.remove();
  byId("dial").onclick = dial;
  byId("hang-up").onclick = () => setCall(null);
  byId("picture").onchange = () => call?.showPicture();
  byId("mute").onclick = ({ target }) => (target.ariaPressed = String(target.ariaPressed !== "true"));
  byId("call-controls").onsubmit = (event) => {
    event.preventDefault();
    if (byId("typed").value.trim()) call?.type(byId("typed").value.trim());
    byId("typed").value = "";
  };
}
