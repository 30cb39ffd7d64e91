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
export function chatPanel(question, details, usage) {
  const name = ({ place, page }) => question.namingFiles(place) + (page ? `, page ${page}` : "");
  const rows = details.media.map((medium) => mediumRow(name(medium), medium));
  const panel = detailsPanel(details, usage?.completion_tokens);
  panel.append(...rows);
  if (details.media.some((medium) => medium.frames)) {
    panel.addEventListener("toggle", () => showFrames(question, rows, panel), { once: true });
  }
  return panel;
}

/** `thumbnails` has one for each frame that the call sent, by the frame's `place`. */
export function callPanel({ details, usage }, thumbnails) {
  const panel = detailsPanel(details, usage.output_tokens);
  // Every answer lists the call's whole history, so its rows are made only when it is opened.
  const showMedia = () => {
    const turns = details.media.filter((medium) => medium.kind === "audio");
    const frames = details.media.filter((medium) => medium.kind === "image");
    panel.append(...turns.map((turn) => mediumRow("Your voice", turn)));
    if (frames.length) panel.append(framesRow(frames, thumbnails));
  };
  panel.addEventListener("toggle", showMedia, { once: true });
  return panel;
}

function detailsPanel(details, writtenTokens) {
  const total = Object.values(details.stage_seconds).reduce((sum, each) => sum + each, 0);
  const headline = [
    `First token in ${time(total)}`,
    count(details.prompt_tokens, "prompt token"),
    writtenTokens && `${writtenTokens.toLocaleString("en")} written`,
  ];
  const cached = `${details.cached_tokens.toLocaleString("en")} of them came from the prefix cache.`;
  return element(
    "details",
    { className: "box details" },
    element("summary", {}, headline.filter(Boolean).join(" · ")),
    element("h3", {}, "Where the time to first token went"),
    ...timeBar(details.stage_seconds),
    element("h3", {}, "What the model got"),
    note(`${count(details.prompt_tokens, "token")} in all. ${cached}`),
  );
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

function mediumRow(name, medium) {
  const unit = medium.kind === "video" ? "frame" : "tile";
  const shape = medium.frames
    ? `${count(medium.frames, unit)} of ${medium.width}×${medium.height}`
    : `${medium.seconds.toFixed(1)} s of sound`;
  const badge = medium.cached ? "from the embedding cache" : "decoded and encoded now";
  return element(
    "div",
    { className: "medium" },
    element("strong", {}, name),
    element("span", { className: medium.cached ? "badge hit" : "badge" }, badge),
    note(`${count(medium.tokens, "token")} · ${shape}`),
  );
}

function framesRow(frames, thumbnails) {
  const figures = frames.map(({ place, tokens, cached }, at) => {
    const caption = count(tokens, "token") + (cached ? ", cached" : "");
    return figure(thumbnails.get(place), `Frame ${at + 1}`, caption);
  });
  const title = element("strong", {}, count(frames.length, "frame"));
  return element("div", { className: "medium" }, title, strip(figures));
}

function figure(src, alt, caption) {
  return element("figure", {}, element("img", { src, alt }), caption && note(caption));
}

function strip(figures) {
  const scrolling = { className: "frames", tabIndex: 0, role: "group", ariaLabel: "Frames" };
  return element("div", scrolling, ...figures);
}

/** A plan depends on its request alone, so asking again gives the frames that the answer had. */
async function showFrames(question, rows, panel) {
  const waiting = panel.appendChild(note("Decoding the frames…"));
  try {
    const { media } = await (await request("inspect", await question.body())).json();
    media.forEach((medium, index) => {
      const figures = medium.thumbnails.map((src, at) => {
        const caption = medium.timestamps && `${medium.timestamps[at].toFixed(1)} s`;
        return figure(src, caption ?? `Tile ${at + 1}`, caption);
      });
      if (figures.length) rows[index].append(strip(figures));
    });
    waiting.remove();
  } catch (error) {
    waiting.replaceWith(errorNote(question.namingFiles(error.message)));
  }
}
