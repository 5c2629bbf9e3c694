import { runInNewContext } from "node:vm";
import { bounded } from "./text.ts";

const TOKEN = /\\.|\*\*\/|\/\*\*$|\[[!^]?\]?[^\]]*\]|./gsu;
const WILDCARDS: Record<string, string> = { "**/": "(?:.*/)?", "/**": "/.+", "*": "[^/]*", "?": "[^/]" };

function translate(glob: string): string {
	let depth = 0;
	return glob.replace(TOKEN, (token) => {
		if (token === "{") {
			depth++;
			return "(?:";
		}
		if (token === "}" && depth > 0) {
			depth--;
			return ")";
		}
		if (token === "," && depth > 0) return "|";
		if (token.startsWith("[") && token.length > 2) return token.replace(/^\[!/, "[^");
		return WILDCARDS[token] ?? token.replace(/^\\(?=.)/s, "").replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
	});
}

/** Keeps the relative paths that a glob matches. One without a slash matches names at any depth. */
export function matching(paths: string[], glob: string, ignoreCase = false): string[] {
	const anywhere = glob.includes("/") ? "" : "(?:.*/)?";
	const body = translate(bounded("glob", glob, 4096).replace(/^(\.?\/)+/, ""));
	const pattern = new RegExp(`^${anywhere}${body}/?$`, ignoreCase ? "is" : "s");
	try {
		// Many stars can backtrack for hours, and only a script can be given a timeout.
		return [...runInNewContext("paths.filter((path) => pattern.test(path))", { paths, pattern }, { timeout: 5000 })];
	} catch {
		throw new Error("The glob takes too long to match; use fewer wildcards, or a narrower path");
	}
}
