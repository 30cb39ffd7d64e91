// What went into an answer: its media and their frames, the caches, and the time to first token.

import { request } from "./api.js";
import { element, errorNote, note } from "./dom.js";

const STAGES = {
  fetch: ["upload and fetch", "#64748b"],
  probe: ["probe", "#0ea5e9"],
  plan: ["plan", "#6366f1"],
  wait: ["wait for a thinker", "#e11d48"],
  decode: ["decode", "#f59e0b"],
  transfer: ["transfer", "#a855f7"],
  towers: ["encoders", "#14b8a6"],
  prefill: ["prefill", "#84cc16"],
};

const count = (number, unit) => `${number.toLocaleString("en")} ${unit}${number === 1 ? "" : "s"}`;
const time = (seconds) =>
  seconds < 1 ? `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms` : `${seconds.toFixed(2)} s`;

/** `details` is what `return_details` gives. `usage` is missing if the answer was stopped. */
export function detailsPanel(question, details, usage) {
  const total = Object.values(details.stage_seconds).reduce((sum, each) => sum + each, 0);
  const headline = [
    `First token in ${time(total)}`,
    count(details.prompt_tokens, "prompt token"),
    usage && `${usage.completion_tokens.toLocaleString("en")} written`,
  ];
  const rows = details.media.map((medium) => mediumRow(question, medium));
  const cached = `${details.cached_tokens.toLocaleString("en")} of them came from the prefix cache.`;
  const panel = element(
    "details",
    { className: "box details" },
    element("summary", {}, headline.filter(Boolean).join(" · ")),
    element("h3", {}, "Where the time to first token went"),
    ...timeBar(details.stage_seconds),
    element("h3", {}, "What the model got"),
    note(`${count(details.prompt_tokens, "token")} in all. ${cached}`),
    ...rows,
  );
  if (details.media.some((medium) => medium.frames)) {
    panel.addEventListener("toggle", () => showFrames(question, rows, panel), { once: true });
  }
  return panel;
}

function timeBar(stageSeconds) {
  const bar = element("div", { className: "bar", ariaHidden: "true" });
  const legend = element("ul", { className: "legend muted" });
  for (const [stage, [label, colour]] of Object.entries(STAGES)) {
    const seconds = stageSeconds[stage];
    if (!seconds) continue;
    const [share, swatch] = [element("span"), element("i")];
    share.style.background = swatch.style.background = colour;
    share.style.flex = `${seconds * 1e6} 0 0`;
    bar.append(share);
    legend.append(element("li", {}, swatch, `${label} ${time(seconds)}`));
  }
  return [bar, legend];
}

function mediumRow(question, medium) {
  const unit = medium.kind === "video" ? "frame" : "tile";
  const shape = medium.frames
    ? `${count(medium.frames, unit)} of ${medium.width}×${medium.height}`
    : `${medium.seconds.toFixed(1)} s of sound`;
  const page = medium.page ? `, page ${medium.page}` : "";
  const badge = medium.cached ? "from the embedding cache" : "decoded and encoded now";
  return element(
    "div",
    { className: "medium" },
    element("strong", {}, question.namingFiles(medium.place) + page),
    element("span", { className: medium.cached ? "badge hit" : "badge" }, badge),
    note(`${count(medium.tokens, "token")} · ${shape}`),
  );
}

/** A plan depends on its request alone, so asking again gives the frames that the answer had. */
async function showFrames(question, rows, panel) {
  const waiting = panel.appendChild(note("Decoding the frames…"));
  try {
    const { media } = await (await request("inspect", await question.body())).json();
    media.forEach((medium, index) => {
      const figures = medium.thumbnails.map((src, at) => {
        const caption = medium.timestamps && `${medium.timestamps[at].toFixed(1)} s`;
        const picture = element("img", { src, alt: caption ?? `Tile ${at + 1}` });
        return element("figure", {}, picture, caption && note(caption));
      });
      const strip = { className: "frames", tabIndex: 0, role: "group", ariaLabel: "Frames" };
      if (figures.length) rows[index].append(element("div", strip, ...figures));
    });
    waiting.remove();
  } catch (error) {
    waiting.replaceWith(errorNote(question.namingFiles(error.message)));
  }
}
