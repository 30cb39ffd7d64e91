// Files that are dropped, pasted or picked, until they are sent with a message.

import { button, byId, element, note } from "./dom.js";
import { can } from "./model.js";

const ACCEPTED = { image: "image/*,application/pdf", video: "video/*", audio: "audio/*" };

class Attachment {
  constructor(file) {
    this.file = file;
    this.kind = file.type.split("/")[0];
    this.url = URL.createObjectURL(file);
    this.start = this.end = "";
  }

  /** Its time range, as a URL's fragment. */
  get range() {
    if (this.end) return `#t=${Number(this.start)},${Number(this.end)}`;
    return Number(this.start) ? `#t=${Number(this.start)}` : "";
  }

  /** A content part. As a `file`, its kind is left to the server, which reads its content. */
  part(source) {
    return { type: "file", file: { file_data: source + this.range } };
  }

  dataUrl() {
    return new Promise((resolve, reject) => {
      const reader = new FileReader();
      reader.onload = () => resolve(reader.result);
      reader.onerror = () => reject(new Error(`${this.file.name}: ${reader.error.message}`));
      reader.readAsDataURL(this.file);
    });
  }

  /** Null for what the browser has no element for. */
  player(controls) {
    const tag = { image: "img", video: "video", audio: controls && "audio" }[this.kind];
    if (!tag) return null;
    const made = element(tag, { src: this.url + this.range, alt: "", controls });
    made.onerror = () => made.remove();
    return made;
  }

  figure() {
    const caption = element("figcaption", {}, note(this.file.name + this.range));
    return element("figure", {}, this.player(true), caption);
  }
}

let waiting = [];

export const hasAttachments = () => waiting.length > 0;

export function takeAttachments() {
  byId("attachments").replaceChildren();
  return waiting.splice(0);
}

export function attach(attachment) {
  const player = attachment.player(false);
  const remove = button("Remove", () => {
    waiting = waiting.filter((each) => each !== attachment);
    item.remove();
    byId("question").focus();
  });
  remove.ariaLabel = `Remove ${attachment.file.name}`;
  const name = element("span", { className: "name" }, attachment.file.name);
  const ends = ["video", "audio"].includes(attachment.kind) ? { start: "From", end: "to" } : {};
  const fields = Object.entries(ends).map(([end, label]) => {
    const input = element("input", { type: "number", min: 0, step: "any", placeholder: end });
    input.value = attachment[end];
    input.oninput = () => {
      attachment[end] = input.value;
      if (player) player.currentTime = Number(input.value);
    };
    return element("label", {}, `${label} `, input, " s");
  });
  const item = element("li", {}, player, name, ...fields, remove);
  waiting.push(attachment);
  byId("attachments").append(item);
}

export function setUpAttachments() {
  const picker = byId("files");
  const add = (event, files) => {
    if (!files.length || byId("chat").hidden) return;
    event.preventDefault();
    [...files].forEach((file) => attach(new Attachment(file)));
    byId("question").focus();
  };
  byId("attach").onclick = () => {
    picker.accept = Object.keys(ACCEPTED).filter(can).map((kind) => ACCEPTED[kind]).join();
    picker.click();
  };
  picker.onchange = (event) => {
    add(event, picker.files);
    picker.value = "";
  };
  document.onpaste = (event) => add(event, event.clipboardData.files);
  document.ondragover = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.add("dropping");
  };
  document.ondragleave = () => document.body.classList.remove("dropping");
  document.ondrop = (event) => {
    document.body.classList.remove("dropping");
    if (event.dataTransfer.files.length) event.preventDefault();
    add(event, event.dataTransfer.files);
  };
}
