// A message, an edit of it and a regenerated reply, made as `useStream` makes them. It prints the
// chat as that hook would show it after each.
import { Client } from "@langchain/langgraph-sdk";
import { getBranchContext, getMessagesMetadataMap } from "@langchain/langgraph-sdk/ui";

const { url, key, assistant } = JSON.parse(process.argv[2]);
const client = new Client({ apiUrl: url, apiKey: key });
const { thread_id: thread } = await client.threads.create();
const shown = [];

async function submit(content, checkpoint) {
  const input = content && { messages: [{ type: "human", content }] };
  const options = { input, checkpoint, streamMode: ["values", "messages-tuple"], onDisconnect: "cancel" };
  for await (const { event, data } of client.runs.stream(thread, assistant, options)) {
    if (event === "error") throw new Error(data.message);
  }
  const history = await client.threads.getHistory(thread, { limit: 10 });
  const branchContext = getBranchContext("", history);
  const about = getMessagesMetadataMap({ history, branchContext, getMessages: (values) => values.messages ?? [] });
  const { messages } = branchContext.threadHead.values;
  shown.push(messages.map((message, index) => [message.content, about[index].branchOptions?.length ?? 1]));
  return about.map((one) => one.firstSeenState.parent_checkpoint);
}

let parents = await submit("One");
parents = await submit("Two", parents[0]);
await submit(undefined, parents[1]);
console.log(JSON.stringify(shown));
