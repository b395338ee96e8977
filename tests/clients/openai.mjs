// OpenAI's client with default settings. Each line in is a request's body, and each line out its answer.
import { createInterface } from "node:readline";
import OpenAI from "openai";

const client = new OpenAI({ baseURL: process.argv[2], apiKey: process.argv[3] });
for await (const line of createInterface({ input: process.stdin })) {
  const body = JSON.parse(line);
  const completions = client.chat.completions;
  const reply = await (body.stream ? completions.stream(body).finalChatCompletion() : completions.create(body));
  console.log(JSON.stringify(reply.choices[0].message));
}
