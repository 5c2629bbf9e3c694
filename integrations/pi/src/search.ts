// find and grep, with what the sandbox has: ripgrep, else git and grep, else only busybox.

import { posix } from "node:path";
import {
	createFindToolDefinition,
	createGrepToolDefinition,
	DEFAULT_MAX_BYTES,
	type ExtensionAPI,
	formatSize,
	type GrepToolDetails,
	type GrepToolInput,
	truncateHead,
	truncateLine,
} from "@earendil-works/pi-coding-agent";
import { MiB } from "./cli.ts";
import type { Conversation } from "./conversation.ts";
import { ENTER, reaching } from "./files.ts";
import { matching } from "./glob.ts";
import { beneath, type Sandbox } from "./sandbox.ts";
import { bounded, paragraphs, textResult } from "./text.ts";

// A folder that cannot be read is no reason to drop the rest, hence the last line.
const FILES = `[ -f "$1" ] && { printf '%s\\0' "$1"; exit; }
${ENTER}
if command -v rg >/dev/null; then
	rg --no-config --files --null --hidden --no-require-git --glob '!.git'
elif git check-ignore -q . 2>/dev/null; [ $? = 1 ]; then
	git ls-files -zco --exclude-standard | xargs -0 sh -c 'for f; do [ -f "$f" ] && printf "%s\\0" "$f"; done' sh
else
	find . -name .git -prune -o -type f -print0
fi
exit 0`;

// The files come on stdin. busybox's grep has only POSIX patterns, so it gets its own spelling.
const GREP = `cd "$1" || exit
pattern=$2 posix=$3 literal=$4 lines=$5
shift 5
if command -v rg >/dev/null; then set -- rg --no-config --no-heading --no-messages -j1 $literal "$@"
elif [ "$literal" ]; then set -- grep -sIF "$@"
elif echo | grep -qP '' 2>/dev/null; then set -- grep -sIP "$@"
else pattern=$posix; set -- grep -sIE "$@"
fi
xargs -0 "$@" -nH -e "$pattern" -- | cut -b 1-8192 | head -n "$lines"`;

/** Lists what is not ignored under a folder, relative to it. A file is listed as its own absolute path. */
async function filesIn(box: Sandbox, path: string, signal?: AbortSignal): Promise<string[]> {
	const { stdout } = await reaching(box, path, "--ro", box.sh(FILES, [path], { signal, maxBytes: 64 * MiB }));
	const files = stdout.toString().split("\0").slice(0, -1);
	return files.map((file) => file.replace(/^\.\//, "")).sort();
}

function withFolders(files: string[]): string[] {
	const all = new Set<string>();
	for (const file of files) {
		for (const slash of file.matchAll(/\//g)) all.add(file.slice(0, slash.index + 1));
		all.add(file);
	}
	return [...all];
}

function chosen(files: string[], glob?: string): string[] {
	if (!glob) return files;
	if (!glob.startsWith("!")) return matching(files, glob);
	const excluded = new Set(matching(files, glob.slice(1)));
	return files.filter((file) => !excluded.has(file));
}

/** Splits a line of grep's. busybox cannot mark where a name ends, so the names that were searched decide. */
function parseHit(line: string, files: Set<string>) {
	for (const { 1: mark, 2: number = "", index } of line.matchAll(/([:-])(?=(\d+)\1)/g)) {
		const file = line.slice(0, index);
		if (files.has(file)) return { file, mark, number, text: line.slice(index + number.length + 2).replace(/\r$/, "") };
	}
	return undefined;
}

function formatHits(output: string, files: Set<string>, limit: number) {
	const details: GrepToolDetails = {};
	const rows: string[] = [];
	let matches = 0;
	for (const line of output.split("\n")) {
		const hit = parseHit(line, files);
		if (!hit) continue;
		if (hit.mark === ":" && ++matches > limit) break;
		const { text, wasTruncated } = truncateLine(hit.text);
		if (wasTruncated) details.linesTruncated = true;
		rows.push(`${hit.file.slice("./".length)}${hit.mark}${hit.number}${hit.mark} ${text}`);
	}
	const truncation = truncateHead(rows.join("\n"), { maxLines: Number.MAX_SAFE_INTEGER });
	const notices: string[] = [];
	if (matches > limit) {
		details.matchLimitReached = limit;
		notices.push(`${limit} matches limit reached. Use limit=${limit * 2} for more, or refine pattern`);
	}
	if (truncation.truncated) {
		details.truncation = truncation;
		notices.push(`${formatSize(DEFAULT_MAX_BYTES)} limit reached`);
	}
	if (details.linesTruncated) notices.push("Some lines truncated to 500 chars. Use read tool to see full lines");
	const text = paragraphs(truncation.content || "No matches found", notices.length ? `[${notices.join(". ")}]` : "");
	return textResult(text, details);
}

async function grep(box: Sandbox, input: GrepToolInput, signal?: AbortSignal) {
	const pattern = bounded("pattern", input.pattern, 16 * 1024);
	const limit = Math.max(1, Math.floor(input.limit ?? 100));
	const context = Math.min(Math.max(0, Math.floor(input.context ?? 0)), 1000);
	const path = box.resolve(input.path);
	const found = await filesIn(box, path, signal);
	const [dir, names] = found[0] === path ? [posix.dirname(path), [posix.basename(path)]] : [path, chosen(found, input.glob)];
	// Even after --, a file named - would mean stdin.
	const files = names.map((name) => `./${name}`);
	if (files.length === 0) return formatHits("", new Set(), limit);

	const spelled = pattern.replace(/\\.|\(\?:/gs, (token) => ({ "\\d": "[0-9]", "\\D": "[^0-9]", "(?:": "(" })[token] ?? token);
	// More lines than this would not fit in a result. The spare ones are for notes on binary files.
	const lines = Math.min((limit + 1) * (2 * context + 2) + 1000, 20_000);
	const flags = [...(input.ignoreCase ? ["-i"] : []), ...(context ? ["-C", `${context}`] : [])];
	const args = [dir, pattern, spelled, input.literal ? "-F" : "", `${lines}`, ...flags];
	const { stdout, stderr } = await box.sh(GREP, args, { input: `${files.join("\0")}\0`, signal, maxBytes: 64 * MiB });
	if (stdout.length === 0 && stderr) throw new Error(stderr);
	return formatHits(stdout.toString(), new Set(files), limit);
}

export function registerSearchTools(pi: ExtensionAPI, conversation: Conversation): void {
	pi.registerTool({
		...createFindToolDefinition("/"),
		async execute(id, input, signal, onUpdate, ctx) {
			const box = await conversation.sandbox(ctx);
			const path = box.resolve(input.path);
			const files = await filesIn(box, path, signal);
			if (files[0] === path) throw new Error(`Not a directory: ${path}`);
			const pattern = beneath(path, input.pattern) ?? input.pattern;
			// As in fd, a pattern in lower case matches any case.
			const found = matching(withFolders(files), pattern, pattern === pattern.toLowerCase());
			const tool = createFindToolDefinition("/", { operations: { exists: () => true, glob: () => found } });
			return tool.execute(id, { ...input, path }, signal, onUpdate, ctx);
		},
	});

	pi.registerTool({
		...createGrepToolDefinition("/"),
		execute: async (_id, input, signal, _onUpdate, ctx) => grep(await conversation.sandbox(ctx), input, signal),
	});
}
