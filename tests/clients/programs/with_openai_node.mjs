import OpenAI, { toFile } from "openai";
import { zodResponsesFunction, zodTextFormat } from "openai/helpers/zod";
import * as h from "./harness.mjs";

const [seeing, hearing, calling] = [h.SEEING, h.HEARING, h.CALLING].map(
  (baseURL) => new OpenAI({ baseURL }),
);
const model = h.MODEL;
const aboutPhoto = [
  {
    role: "user",
    content: [
      { type: "input_image", image_url: `data:image/jpeg;base64,${h.PHOTO.toString("base64")}` },
      { type: "input_text", text: h.ANIMAL },
    ],
  },
];

async function toolLoop(respond) {
  const input = [{ role: "user", content: h.WEATHER }];
  const tools = Object.entries(h.FUNCTIONS).map(([name, { inputSchema }]) =>
    zodResponsesFunction({ name, parameters: inputSchema }),
  );
  for (;;) {
    const response = await respond({ model, input, tools });
    input.push(...response.output);
    const calls = response.output.filter((item) => item.type === "function_call");
    if (!calls.length) return response.output.at(-1).content[0].text;
    for (const { name, call_id, arguments: given } of calls) {
      const output = h.FUNCTIONS[name].execute(JSON.parse(given));
      input.push({ type: "function_call_output", call_id, output });
    }
  }
}

await h.run({
  text: async () => (await seeing.responses.create({ model, input: h.CAPITAL })).output_text,
  image: async () => (await seeing.responses.create({ model, input: aboutPhoto })).output_text,
  structured: async () => {
    const text = { format: zodTextFormat(h.Sighting, "sighting") };
    return (await seeing.responses.parse({ model, input: aboutPhoto, text })).output_parsed;
  },
  tools: () => toolLoop((request) => calling.responses.create(request)),
  streamed_tools: () => toolLoop((request) => calling.responses.stream(request).finalResponse()),
  transcription: async () => {
    const file = await toFile(h.SOUND, "speech.wav");
    return (await hearing.audio.transcriptions.create({ model, file })).text;
  },
});
