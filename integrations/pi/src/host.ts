// Closes the ways by which a sandbox or a model could make Pi itself act on the host.

import { mkdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { CONFIG_DIR_NAME, getAgentDir, type ToolInfo } from "@earendil-works/pi-coding-agent";
import { query } from "./cli.ts";
import { real } from "./paths.ts";
import { beneath } from "./sandbox.ts";
import { shellWord } from "./text.ts";

const source = real(dirname(fileURLToPath(import.meta.url)));

/** The folders of a project from which Pi loads code. */
function loaded(project: string): string[] {
	const own = [dirname(source), real(getAgentDir())].filter((path) => beneath(project, path));
	return [join(project, CONFIG_DIR_NAME), ...own];
}

/** Returns the flags that make those folders read-only in a live workspace. */
export async function protectingFlags(project: string): Promise<string[]> {
	// Only what exists can be protected, and Pi asks no trust for an empty one.
	await mkdir(join(project, CONFIG_DIR_NAME), { recursive: true });
	return loaded(project).map((path) => `--ro=${path}`);
}

/** A sandbox that exists takes no flags from `create`, and may have been a copy when it was made. */
export async function checkProtected(name: string, project: string): Promise<void> {
	for (const path of loaded(project)) {
		if ((await query<{ access: string }>("explain", name, `--path=${path}`)).access === "writable") {
			const fix = `hutch set ${shellWord(name)} --ro ${shellWord(path)}`;
			throw new Error(`It could write ${path}, from which Pi loads code on the host\nhint: ${fix}`);
		}
	}
}

/** Goes by where a tool was registered, as another extension may hold the same name. */
export function isOurs(tool: ToolInfo | undefined): boolean {
	return tool !== undefined && beneath(source, real(tool.sourceInfo.path)) !== undefined;
}
