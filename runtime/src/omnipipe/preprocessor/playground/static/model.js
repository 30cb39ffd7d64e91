// The chosen model, what it can do, and the settings that apply to it.

import { request } from "./api.js";
import { byId, element } from "./dom.js";

let cards = [];

export const card = () => cards.find((each) => each.id === byId("model").value);

/** `ability` is image, video, audio, speech, tools or reasoning. */
export function can(ability) {
  const { input_modalities, output_modalities, supports } = card();
  if (ability === "speech") return output_modalities.includes("audio");
  return [...input_modalities, ...supports].includes(ability);
}

export async function loadModels() {
  cards = (await (await request("v1/models")).json()).data;
  const chosen = byId("model").value;
  const option = ({ id, parent }) =>
    element("option", { value: id, selected: id === chosen }, parent ? `${id} (adapter)` : id);
  byId("model").replaceChildren(...cards.map(option));
  const voice = byId("voice").value;
  byId("voice").replaceChildren(
    ...card().voices.map((name) => element("option", { selected: name === voice }, name)),
  );
  for (const control of document.querySelectorAll("[data-needs]")) {
    control.hidden = !can(control.dataset.needs);
  }
}

const numberIn = (id) => (byId(id).value === "" ? undefined : byId(id).valueAsNumber);

export const settings = () => ({
  system: byId("system").value.trim(),
  temperature: numberIn("temperature"),
  maxTokens: numberIn("max-tokens"),
  voice: byId("voice").value,
  reasoning: (can("reasoning") && byId("reasoning").value) || undefined,
});

export function tools() {
  const text = can("tools") && byId("tools").value.trim();
  try {
    return text ? JSON.parse(text) : undefined;
  } catch (error) {
    throw new Error(`The tools in Settings are not JSON: ${error.message}`);
  }
}
