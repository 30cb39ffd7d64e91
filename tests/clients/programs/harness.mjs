// What the Node programs share. Each prints one line of JSON, as those in Python do.
import { readFileSync } from "node:fs";
import { z } from "zod";

export const MODEL = "omni";
export const { SEEING_URL: SEEING, HEARING_URL: HEARING, CALLING_URL: CALLING } = process.env;
export const PHOTO = readFileSync("cat.jpg");
export const SOUND = readFileSync("speech.wav");
export const CAPITAL = "What is the capital of France? Answer in one word.";
export const ANIMAL = "What animal is this? Answer in one word.";
export const WEATHER = "What is the weather where Ada lives?";
export const Sighting = z.object({ animal: z.enum(["dog", "cat", "bird"]) });
export const FUNCTIONS = {
  find_city: {
    inputSchema: z.object({ person: z.string() }),
    execute: ({ person }) => ({ Ada: "Oslo" })[person],
  },
  get_weather: {
    inputSchema: z.object({ city: z.string() }),
    execute: ({ city }) => ({ Oslo: "sleet" })[city],
  },
};

export async function run(scenarios) {
  const results = {};
  for (const [name, scenario] of Object.entries(scenarios)) {
    try {
      results[name] = await scenario();
    } catch (error) {
      results[name] = { failed: `${error.stack} ${error.cause ?? ""}`.slice(0, 3000) };
    }
  }
  console.log("\n" + JSON.stringify(results));
}
