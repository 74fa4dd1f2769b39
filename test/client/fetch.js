// Lists the tools of an MCP server and fetches URLs through it: node fetch.js COMMAND|ENDPOINT URL...
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [server, ...urls] = process.argv.slice(2);
const headers = { Authorization: `Bearer ${process.env.GUARDFETCH_TOKEN}` };
const transport = server.startsWith("http://")
  ? new StreamableHTTPClientTransport(new URL(server), { requestInit: { headers } })
  : new StdioClientTransport({ command: server, env: process.env });

const client = new Client({ name: "test", version: "1" });
await client.connect(transport);
for (const tool of (await client.listTools()).tools) {
  console.log(`${tool.name}(${Object.keys(tool.inputSchema.properties).sort()})`);
}
for (const url of urls) {
  const result = await client.callTool({ name: "fetch", arguments: { url } });
  console.log((result.isError ? "error: " : "") + result.content[0].text);
}
await client.close();
