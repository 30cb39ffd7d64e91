// The microphone, and the camera or the screen. Each gives a function that turns it off.

import { byId, element } from "./dom.js";
import { RATE } from "./speaker.js";

const FRAME_MILLISECONDS = 1000;
const LONGEST_SIDES = { camera: 640, screen: 1280 };
const THUMBNAIL_SIDE = 160;

function mediaDevices() {
  if (navigator.mediaDevices) return navigator.mediaDevices;
  throw new Error("Browsers allow a microphone or a camera only over HTTPS or on localhost.");
}

const turnOff = (stream) => stream.getTracks().forEach((track) => track.stop());

/** `onSound` gets base64 of 16-bit mono samples. */
export async function openMicrophone(onSound) {
  const stream = await mediaDevices().getUserMedia({ audio: { echoCancellation: true } });
  const context = new AudioContext({ sampleRate: RATE });
  await context.audioWorklet.addModule(new URL("recorder.js", import.meta.url));
  const mono = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
  const recorder = new AudioWorkletNode(context, "recorder", mono);
  recorder.port.onmessage = ({ data }) => {
    if (byId("mute").ariaPressed === "true") data.fill(0);
    onSound(btoa(String.fromCharCode(...new Uint8Array(data.buffer))));
  };
  context.createMediaStreamSource(stream).connect(recorder);
  return () => {
    turnOff(stream);
    context.close();
  };
}

/** `source` is camera or screen. Once a second, `onFrame` gets a frame and its thumbnail as data URLs. */
export async function openPicture(source, onFrame) {
  const ask = source === "screen" ? "getDisplayMedia" : "getUserMedia";
  const stream = await mediaDevices()[ask]({ video: true });
  const [video, canvas] = [byId("viewfinder"), element("canvas")];
  const jpeg = (longestSide) => {
    const scale = Math.min(1, longestSide / Math.max(video.videoWidth, video.videoHeight));
    [canvas.width, canvas.height] = [video.videoWidth * scale, video.videoHeight * scale];
    canvas.getContext("2d").drawImage(video, 0, 0, canvas.width, canvas.height);
    return canvas.toDataURL("image/jpeg", 0.85);
  };
  const capture = () => {
    if (video.videoWidth && stream.active) onFrame(jpeg(LONGEST_SIDES[source]), jpeg(THUMBNAIL_SIDE));
  };
  Object.assign(video, { srcObject: stream, hidden: false, autoplay: true });
  const timer = setInterval(capture, FRAME_MILLISECONDS);
  return () => {
    clearInterval(timer);
    turnOff(stream);
    if (video.srcObject === stream) Object.assign(video, { srcObject: null, hidden: true });
  };
}
