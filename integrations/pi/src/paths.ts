// Tells which of the host's paths a sandbox could have had a say in.

import { readlinkSync, realpathSync } from "node:fs";
import { isAbsolute, join } from "node:path";

const MAX_LINKS = 40;

export function real(path: string): string {
	try {
		return realpathSync(path);
	} catch {
		return path;
	}
}

function linkTarget(path: string): string | undefined {
	try {
		return readlinkSync(path);
	} catch {
		return undefined;
	}
}

/**
 * Follows an absolute path until it enters the project, and returns the rest, or undefined if it never does.
 * Where it ends tells nothing, as a link in the project can lead out again.
 */
export function throughProject(project: string, path: string): string | undefined {
	const [root, rest] = [real(project), path.split("/")];
	let [at, links] = ["/", 0];
	while (at !== root) {
		const name = rest.shift();
		if (name === undefined) return undefined;
		const target = links < MAX_LINKS ? linkTarget(join(at, name)) : undefined;
		if (target === undefined) {
			at = join(at, name);
			continue;
		}
		links++;
		rest.unshift(...target.split("/"));
		if (isAbsolute(target)) at = "/";
	}
	return ["."].concat(rest).join("/");
}
