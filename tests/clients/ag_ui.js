// One run of @ag-ui/client. It prints what the client then has, and the events that it saw.
import { HttpAgent } from "@ag-ui/client";

const { url, key, threadId, messages, state, ...options } = JSON.parse(process.argv[2]);
const headers = { Authorization: `Bearer ${key}` };
const agent = new HttpAgent({ url, headers, threadId, initialMessages: messages, initialState: state });
const events = [];
let error = null;
try {
  await agent.runAgent(options, { onEvent: ({ event }) => void events.push(event) });
} catch (thrown) {
  error = thrown.message;
}
const interrupts = agent.pendingInterrupts;
console.log(JSON.stringify({ messages: agent.messages, state: agent.state, interrupts, events, error }));
