// Prints what the stream helper made of a tool loop. The argument is the package's name.
const { OpenAI } = await import(process.argv[2]);
const client = new OpenAI();
const tools = [{ type: "function", name: "weather", parameters: { type: "object" } }];
const seen = { reasoning: "", snapshots: [], heartbeats: 0 };

async function turn(fields) {
  let snapshot;
  const response = await client.responses
    .stream({ model: "local-model", tools, ...fields })
    .on("response.in_progress", () => seen.heartbeats++)
    .on("response.reasoning_text.delta", ({ delta }) => (seen.reasoning += delta))
    .on("response.output_text.delta", (event) => (snapshot = event.snapshot))
    .finalResponse();
  seen.snapshots.push(snapshot);
  return response;
}

const first = await turn({ input: "Oslo?" });
const { call_id, arguments: written } = first.output.at(-1);
const output = `3 °C in ${JSON.parse(written).city}`;
const input = [{ type: "function_call_output", call_id, output }];
const last = await turn({ input, previous_response_id: first.id });
console.log(JSON.stringify({ ...seen, text: last.output_text }));
