// A chat of several turns with Vercel's AI SDK, which keeps the history. It prints each reply.
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, streamText } from "ai";

const { url, key, api, model, turns, stream } = JSON.parse(process.argv[2]);
const sent = [];
const recording = (address, request) => (sent.push(JSON.parse(request.body)), fetch(address, request));
const provider = createOpenAI({ baseURL: url, apiKey: key, fetch: recording });
const messages = [];
const replies = [];
for (const content of turns) {
  messages.push({ role: "user", content });
  const result = await (stream ? streamText : generateText)({ model: provider[api](model), messages });
  replies.push(await result.text);
  messages.push(...(await result.response).messages);
}
console.log(JSON.stringify({ replies, sent }));
