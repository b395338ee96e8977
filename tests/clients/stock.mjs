// A stock TypeScript client with default settings, taking orders as lines of JSON.
// Arguments: the package (sdk or client), the URL, the Authorization header, and how to negotiate the version.
import { createInterface } from "node:readline";

const [name, url, authorization, mode] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport } =
  name === "sdk"
    ? {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      }
    : await import("@modelcontextprotocol/client");

const say = (value) => console.log(JSON.stringify(value));
const client = new Client({ name: "matrix", version: "1" }, mode ? { versionNegotiation: { mode } } : {});
const transport = new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: { authorization } } });
await client.connect(transport);
say({ value: transport.protocolVersion });

let abort;
// With no cursor to resume from, this client only reports a lost stream, and the call would wait for its timeout.
if (transport.protocolVersion === "2026-07-28") client.onerror = (error) => abort?.abort(error);

function call(params) {
  abort = new AbortController();
  const options = { signal: abort.signal, onprogress: ({ message }) => say({ progress: message }) };
  return name === "sdk" ? client.callTool(params, undefined, options) : client.callTool(params, options);
}

for await (const line of createInterface({ input: process.stdin })) {
  const order = JSON.parse(line);
  if (order.cancel) abort.abort();
  else
    (order.call ? call(order.call) : client.listTools()).then(
      (value) => say({ value }),
      (error) => say({ error: String(error) }),
    );
}
await client.close();
