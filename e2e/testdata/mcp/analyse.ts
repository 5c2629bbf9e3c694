// Uploads a CSV with the npm MCP client, analyses it over two calls, and saves the chart as argv[2].
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { type CallToolResult, ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const client = new Client({ name: "analyse", version: "1" }, { capabilities: { elicitation: {} } });
client.setRequestHandler(ElicitRequestSchema, () => ({ action: "accept", content: { answer: "各城市销售总额" } }));
client.onerror = (error) => assert.fail(error);
await client.connect(
	new StdioClientTransport({ command: "hutch", args: ["mcp", ...process.argv.slice(3)], env: process.env as Record<string, string> }),
);

async function call(name: string, args: Record<string, unknown>) {
	const { content, isError } = (await client.callTool({ name, arguments: args })) as CallToolResult;
	const text = content.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n");
	assert.ok(!isError, text);
	return { text, images: content.filter((part) => part.type === "image") };
}

const cities = ["北京", "上海", "广州", "深圳", "成都"];
let [csv, bytes, rows, total] = ["order,city,amount\n", 0, 0, 0];
for (; bytes < 5 << 20; rows++) {
	const amount = (rows % 97) * (1 + (rows % 5));
	const line = `${rows},${cities[rows % 5]},${amount}\n`;
	[csv, bytes, total] = [csv + line, bytes + Buffer.byteLength(line), total + amount];
}

assert.ok((await client.listTools()).tools.some((tool) => tool.name === "upload"));
const path = (await call("upload", { name: "sales.csv", text: csv })).text.split(" as ")[1];
const loaded = await call("run_code", {
	code: `import pandas as pd\nsales = pd.read_csv(${JSON.stringify(path)})\nlen(sales), int(sales.amount.sum())`,
});
assert.ok(loaded.text.includes(`(${rows}, ${total})`), loaded.text);

const title = (await call("ask_user", { question: "What shall the chart be called?" })).text;
const chart = await call("run_code", {
	code: `axes = sales.groupby("city").amount.sum().sort_values().plot.bar(title=${JSON.stringify(title)}, rot=0)\naxes.get_title()`,
});
assert.match(chart.text, /各城市销售总额/);
// matplotlib warns of each glyph that it has to draw as a box.
assert.doesNotMatch(chart.text, /Glyph|missing/);
assert.deepEqual(chart.images.map((image) => image.mimeType), ["image/png"]);
writeFileSync(process.argv[2], Buffer.from(chart.images[0].data, "base64"));
await client.close();
