// Lists the tools of an MCP server and fetches URLs through it: node fetch.js REVISION 'URL...' ENDPOINT|COMMAND...
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [revision, urls, server, ...args] = process.argv.slice(2);
const headers = { Authorization: `Bearer ${process.env.GUARDFETCH_TOKEN}` };
const transport = server.startsWith("http://")
  ? new StreamableHTTPClientTransport(new URL(server), { requestInit: { headers } })
  : new StdioClientTransport({ command: server, args, env: process.env });

const pinned =
  revision >= "2026-07-28" ? { versionNegotiation: { mode: { pin: revision } } } : { supportedProtocolVersions: [revision] };
const client = new Client({ name: "test", version: "1", websiteUrl: "https://client.test/" }, pinned);
await client.connect(transport);
console.log(`${client.getServerVersion().name} speaks ${client.getNegotiatedProtocolVersion()}`);
for (const tool of (await client.listTools()).tools) {
  console.log(`${tool.name}(${Object.keys(tool.inputSchema.properties).sort()})`);
}
for (const url of urls.split(" ")) {
  const result = await client.callTool({ name: "fetch", arguments: { url } });
  console.log((result.isError ? "error: " : "") + result.content[0].text);
}
await client.close();
