import { createOpenAI } from "@ai-sdk/openai";
import { generateText, Output, stepCountIs, streamText, transcribe } from "ai";
import * as h from "./harness.mjs";

const [seeing, hearing, calling] = [h.SEEING, h.HEARING, h.CALLING].map((baseURL) =>
  createOpenAI({ baseURL }),
);
const content = [
  { type: "file", mediaType: "image/jpeg", data: h.PHOTO },
  { type: "text", text: h.ANIMAL },
];
const aboutPhoto = { model: seeing(h.MODEL), messages: [{ role: "user", content }] };
const toolLoop = {
  model: calling(h.MODEL),
  prompt: h.WEATHER,
  tools: h.FUNCTIONS,
  stopWhen: stepCountIs(5),
};

async function streamed(settings) {
  let failure;
  const result = streamText({ ...settings, onError: ({ error }) => (failure = error) });
  await result.consumeStream();
  if (failure) throw failure;
  return (await result.steps).at(-1).text;
}

await h.run({
  text: async () => (await generateText({ model: seeing(h.MODEL), prompt: h.CAPITAL })).text,
  image: async () => (await generateText(aboutPhoto)).text,
  structured: async () =>
    (await generateText({ ...aboutPhoto, output: Output.object({ schema: h.Sighting }) })).output,
  tools: async () => (await generateText(toolLoop)).steps.at(-1).text,
  streamed_text: () => streamed({ model: seeing(h.MODEL), prompt: h.CAPITAL }),
  streamed_tools: () => streamed({ ...toolLoop, providerOptions: { openai: { store: false } } }),
  streamed_tools_by_reference: () => streamed(toolLoop).catch((error) => error.message),
  transcription: async () =>
    (await transcribe({ model: hearing.transcription(h.MODEL), audio: h.SOUND })).text,
});
