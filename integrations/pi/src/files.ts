// read, write, edit and ls: Pi's own tools, over files that are inside.

import { randomUUID } from "node:crypto";
import { posix } from "node:path";
import {
	createEditToolDefinition,
	createLsToolDefinition,
	createReadToolDefinition,
	createWriteToolDefinition,
	type ExtensionAPI,
} from "@earendil-works/pi-coding-agent";
import { MiB } from "./cli.ts";
import type { Conversation } from "./conversation.ts";
import { beneath, type Sandbox } from "./sandbox.ts";
import { bounded, messageOf, paragraphs, shellWord } from "./text.ts";

const MAX_FILE = 64 * MiB;

// Pi's tools look a path up on the host even when they are given operations, so they are only ever told this one.
// That also puts all writes in one queue, whatever names a file goes by.
const STAND_IN = `/${randomUUID()}`;

const READ = `[ -e "$1" ] || { echo "Path not found: $1" >&2; exit 1; }
[ -f "$1" ] || { echo "Not a regular file: $1" >&2; exit 1; }
exec cat "$1"`;

const WRITE = `[ -f "$1" ] || [ ! -e "$1" ] || { echo "Not a regular file: $1" >&2; exit 1; }
mkdir -p "$2" && exec cat > "$1"`;

const SAME = `cmp -s - "$1"
case $? in 0) echo same ;; 1) ;; *) echo "Cannot check $1 for masked secrets without cmp; change it with bash" >&2; exit 1 ;; esac`;

export const ENTER = `[ -e "$1" ] || { echo "Path not found: $1" >&2; exit 1; }
[ -d "$1" ] || { echo "Not a directory: $1" >&2; exit 1; }
cd "$1" || exit`;

const LIST = `${ENTER}
ls >/dev/null || exit
for f in * .[!.]* ..?*; do
	if [ -d "$f" ]; then printf '%s/\\0' "$f"; elif [ -e "$f" ]; then printf '%s\\0' "$f"; fi
done`;

const nothing = async () => {};

/** Adds to a failure outside the workspace the way to share that path. Whether the host has it is not looked up. */
export async function reaching<T>(box: Sandbox, path: string, flag: "--ro" | "--rw", work: Promise<T>): Promise<T> {
	try {
		return await work;
	} catch (error) {
		const message = messageOf(error);
		if (beneath(box.dir, path) !== undefined || !/Path not found|Permission denied|Read-only/.test(message)) throw error;
		const what = `${path} is outside the workspace, and the host's is not shared${flag === "--rw" ? " for writing" : ""}`;
		throw new Error(paragraphs(message, box.refusals.report(what, `${flag} ${shellWord(path)}`)));
	}
}

/** Pi reads AGENTS.md on the host, where a link by that name reaches any file of the user's, and nothing is masked. */
export async function instructions(box: Sandbox, inProject: string): Promise<string> {
	const { stdout } = await box.sh(READ, [`${box.dir}/${inProject}`], { seconds: 30 });
	return new TextDecoder().decode(stdout);
}

async function load(box: Sandbox, path: string, signal?: AbortSignal): Promise<Buffer> {
	const { stdout } = await reaching(box, path, "--ro", box.sh(READ, [path], { signal, maxBytes: MAX_FILE }));
	if (stdout.length === 0 && box.policy.hidden?.some(({ what }) => what === path)) {
		throw new Error(box.refusals.report(`${path} is hidden`, `--ro ${shellWord(path)}`));
	}
	return stdout;
}

/** Revealed secrets come out as stars, which must not be written back in their place. */
async function loadExact(box: Sandbox, path: string, signal?: AbortSignal): Promise<Buffer> {
	const input = await load(box, path, signal);
	if (input.includes("***") && (await box.sh(SAME, [path], { input, signal })).stdout.length === 0) {
		throw new Error(
			`${path} was not changed: it holds a secret that is masked here, which an edit would turn into stars\n` +
				"hint: change it in place with bash, as with sed -i, and do not write it anew",
		);
	}
	return input;
}

/** Takes no signal: an abort halfway would leave half a file. */
async function save(box: Sandbox, path: string, content: string): Promise<void> {
	const input = bounded("file", content, MAX_FILE);
	// A file that is not there yet cannot be shared, so the remedy names its folder.
	const folder = posix.dirname(path);
	await reaching(box, folder, "--rw", box.sh(WRITE, [path, folder], { input }));
}

/** Puts the model's own path back into a result or an error. */
async function named<T>(path: string, work: Promise<T>): Promise<T> {
	const restore = (_: string, value: unknown) => (typeof value === "string" ? value.replaceAll(STAND_IN, () => path) : value);
	try {
		return JSON.parse(JSON.stringify(await work, restore));
	} catch (error) {
		throw new Error(String(restore("", messageOf(error))));
	}
}

function imageType(data: Buffer): string | undefined {
	const start = data.toString("latin1", 0, 16);
	if (start.startsWith("\x89PNG\r\n\x1a\n")) return "image/png";
	if (start.startsWith("\xff\xd8\xff")) return "image/jpeg";
	if (/^GIF8[79]a/.test(start)) return "image/gif";
	if (/^RIFF.{4}WEBP/s.test(start)) return "image/webp";
	if (start.startsWith("BM") && start.slice(6, 10) === "\0\0\0\0") return "image/bmp";
	return undefined;
}

export function registerFileTools(pi: ExtensionAPI, conversation: Conversation): void {
	pi.registerTool({
		...createReadToolDefinition("/"),
		async execute(id, input, signal, onUpdate, ctx) {
			const box = await conversation.sandbox(ctx);
			const data = await load(box, box.resolve(input.path), signal);
			const tool = createReadToolDefinition("/", {
				autoResizeImages: pi.getSettings().images?.autoResize,
				operations: { access: nothing, readFile: async () => data, detectImageMimeType: async () => imageType(data) },
			});
			return named(input.path, tool.execute(id, { ...input, path: STAND_IN }, signal, onUpdate, ctx));
		},
	});

	pi.registerTool({
		...createWriteToolDefinition("/"),
		async execute(id, input, signal, onUpdate, ctx) {
			const box = await conversation.sandbox(ctx);
			const path = box.resolve(input.path);
			const tool = createWriteToolDefinition("/", {
				operations: { mkdir: nothing, writeFile: (_, text) => save(box, path, text) },
			});
			return named(input.path, tool.execute(id, { ...input, path: STAND_IN }, signal, onUpdate, ctx));
		},
	});

	const edit = createEditToolDefinition("/");
	const { renderCall } = edit;
	pi.registerTool({
		...edit,
		// With complete arguments Pi previews the edit from the host's file. The result brings the real diff.
		renderCall: renderCall && ((args, theme, context) => renderCall(args, theme, { ...context, argsComplete: false })),
		async execute(id, input, signal, onUpdate, ctx) {
			const box = await conversation.sandbox(ctx);
			const path = box.resolve(input.path);
			const tool = createEditToolDefinition("/", {
				operations: {
					access: nothing,
					readFile: () => loadExact(box, path, signal),
					writeFile: (_, text) => save(box, path, text),
				},
			});
			return named(input.path, tool.execute(id, { ...input, path: STAND_IN }, signal, onUpdate, ctx));
		},
	});

	pi.registerTool({
		...createLsToolDefinition("/"),
		async execute(id, input, signal, onUpdate, ctx) {
			const box = await conversation.sandbox(ctx);
			const path = box.resolve(input.path);
			const { stdout } = await reaching(box, path, "--ro", box.sh(LIST, [path], { signal }));
			// Folders come with their slash, which saves a command for each entry.
			const entries = stdout.toString().split("\0").slice(0, -1);
			const tool = createLsToolDefinition("/", {
				operations: { exists: () => true, stat: (at) => ({ isDirectory: () => at === STAND_IN }), readdir: () => entries },
			});
			return tool.execute(id, { ...input, path: STAND_IN }, signal, onUpdate, ctx);
		},
	});
}
