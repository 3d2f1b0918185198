// The TypeScript SDK's client. It reads {stdio or http, calls}, and prints the names of the tools and each result.
const { readFileSync } = require("node:fs");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

async function main({ stdio, http, calls }) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(
    stdio
      ? new StdioClientTransport(stdio)
      : new StreamableHTTPClientTransport(new URL(http.url), { requestInit: { headers: http.headers } }),
  );
  const { tools } = await client.listTools(); // after which it checks each result against its tool's outputSchema
  const results = [];
  for (const [name, args] of calls) results.push(await client.callTool({ name, arguments: args }));
  await client.close();
  console.log(JSON.stringify({ names: tools.map((tool) => tool.name), results }));
}

main(JSON.parse(readFileSync(0, "utf8")));
