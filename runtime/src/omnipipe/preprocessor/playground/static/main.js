import { setUpCall } from "./call.js";
import { setUpChat } from "./chat.js";
import { byId } from "./dom.js";
import { can, loadModels } from "./model.js";

const MEDIA = { image: ["pictures", "PDFs"], video: ["videos"], audio: ["sound"] };

function show(mode) {
  for (const each of ["chat", "call"]) {
    byId(each).hidden = each !== mode;
    byId(`show-${each}`).ariaPressed = String(each === mode);
  }
}

function describeModel() {
  const media = Object.keys(MEDIA).filter(can).flatMap((kind) => MEDIA[kind]);
  const takes = `This model takes ${new Intl.ListFormat("en").format(["text", ...media])}`;
  byId("abilities").textContent = `${takes}${can("speech") ? ", and it can speak" : ""}.`;
  byId("call-abilities").textContent = [
    can("audio") ? "Just talk, and interrupt when you like." : "This model does not hear, so type to it.",
    can("speech") ? "It answers aloud." : "It answers in text.",
    "It can watch your camera or screen.",
  ].join(" ");
}

byId("show-chat").onclick = () => show("chat");
byId("show-call").onclick = () => show("call");
byId("open-settings").onclick = () => byId("settings").showModal();

try {
  await loadModels();
  describeModel();
  setUpChat();
  setUpCall();
  byId("question").focus();
} catch (error) {
  const textContent = `${error.message} (Reload the page to try again.)`;
  Object.assign(byId("problem"), { textContent, hidden: false });
  document.querySelectorAll("main").forEach((main) => (main.inert = true));
}
