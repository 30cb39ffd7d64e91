// The conversation: sending, stopping and retrying.

import { Answer } from "./answer.js";
import { events, request } from "./api.js";
import { attach, hasAttachments, setUpAttachments, takeAttachments } from "./attachments.js";
import { chatPanel } from "./details.js";
import { button, byId, element, errorNote, follow, note } from "./dom.js";
import { Question } from "./question.js";
import { copyAs, LANGUAGES } from "./snippets.js";
import { silence, speaker } from "./speaker.js";

const STREAMED = { stream: true, stream_options: { include_usage: true }, return_details: true };

/** What the next message is added to. A turn that got no answer is left out. */
let history = [];
let running = null;

function send() {
  const text = byId("question").value.trim();
  if (running || !(text || hasAttachments())) return;
  const attachments = takeAttachments();
  byId("question").value = "";
  const figures = attachments.map((each) => each.figure());
  const view = element(
    "article",
    { className: "message user" },
    figures.length && element("div", { className: "shown" }, ...figures),
    element("div", { className: "text" }, text),
  );
  byId("messages").append(view);
  view.scrollIntoView();
  const before = history;
  const edit = () => {
    history = before;
    view.remove();
    byId("question").value = [text, byId("question").value].filter(Boolean).join("\n");
    attachments.forEach(attach);
  };
  ask([...history, { text, attachments }], edit);
}

async function ask(messages, edit) {
  document.querySelectorAll("#messages .latest").forEach((control) => control.remove());
  const before = history;
  const retry = () => {
    history = before;
    ask(messages, edit);
  };
  const answer = new Answer();
  byId("messages").append(answer.view);
  setRunning(new AbortController());
  const { signal } = running;
  let question;
  try {
    question = new Question(messages);
    if (question.fields.audio) speaker().stop();
    const body = { ...(await question.body()), ...STREAMED };
    for await (const chunk of events(await request("v1/chat/completions", body, signal))) {
      answer.add(chunk);
    }
    const form = answer.resultsForm((results) => ask([...messages, answer.message(true), ...results]));
    if (form) answer.view.append(form);
  } catch (error) {
    const message = question?.namingFiles(error.message) ?? error.message;
    answer.view.append(signal.aborted ? note("Stopped.") : errorNote(message));
  }
  answer.view.ariaBusy = "false";
  if (answer.details && answer.view.isConnected) {
    history = [...messages, answer.message(false)];
    answer.view.append(chatPanel(question, answer.details, answer.usage));
  }
  answer.view.append(actions(answer, question, retry, edit));
  setRunning(null);
}

function actions(answer, question, retry, edit) {
  const replacing = (label, action) => {
    const replace = () => {
      answer.view.remove();
      byId("question").focus();
      action();
    };
    return action && button(label, replace, "quiet latest");
  };
  const copy = (language) => button(`Copy as ${language}`, () => copyAs(language, question));
  return element(
    "div",
    { className: "row" },
    replacing("Retry", retry),
    replacing("Edit", edit),
    answer.sounds.length && button("Play again", () => answer.replay()),
    ...(question ? Object.keys(LANGUAGES).map(copy) : []),
  );
}

function setRunning(controller) {
  running = controller;
  if ([byId("send"), byId("stop")].includes(document.activeElement)) byId("question").focus();
  byId("stop").hidden = !running;
  byId("send").hidden = Boolean(running);
}

function stop() {
  running?.abort();
  silence();
}

export function setUpChat() {
  setUpAttachments();
  follow(byId("messages"));
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    send();
  };
  byId("question").onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    byId("composer").requestSubmit();
  };
  byId("chat").onkeydown = (event) => {
    if (event.key === "Escape") stop();
  };
  byId("stop").onclick = stop;
  byId("speak").onchange = silence;
  byId("new-chat").onclick = () => {
    stop();
    history = [];
    byId("messages").replaceChildren();
    byId("question").focus();
  };
}
