// Prints the text of each step of a tool loop. The argument is generateText or streamText.
import { openai } from "@ai-sdk/openai";
import * as sdk from "ai";
import { z } from "zod";

const weather = sdk.tool({
  inputSchema: z.object({ city: z.string() }),
  execute: ({ city }) => `3 °C in ${city}`,
});
const run = await sdk[process.argv[2]]({
  model: openai("local-model"),
  prompt: "Oslo?",
  tools: { weather },
  stopWhen: sdk.stepCountIs(3),
});
console.log(JSON.stringify((await run.steps).map(({ text }) => text)));
