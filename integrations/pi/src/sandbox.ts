// A started sandbox, as the tools see it.

import { posix } from "node:path";
import { hutch, type Options, type Outcome } from "./cli.ts";
import { Refusals } from "./refusals.ts";
import { bounded } from "./text.ts";

export type Tell = (text: string, level?: "info" | "warning" | "error") => void;

/** The part of `hutch explain --json` that is used here. */
export interface Explanation {
	backend: string;
	enforces: { files: boolean };
	workspace: "live" | "copy" | "readonly" | "private";
	dir: string;
	net: string;
	reachable: { what: string }[] | null;
	hidden: { what: string }[] | null;
}

/** Returns what follows folder in path, or undefined if path is elsewhere. */
export function beneath(folder: string, path: string): string | undefined {
	return path === folder || path.startsWith(`${folder}/`) ? path.slice(folder.length) : undefined;
}

export class Sandbox {
	readonly refusals: Refusals;

	/** project is on the host; dir and home are inside. */
	constructor(
		readonly name: string,
		readonly project: string,
		readonly dir: string,
		readonly home: string,
		readonly policy: Explanation,
		tell: Tell,
	) {
		this.refusals = new Refusals(name, tell);
	}

	/** The arguments of hutch that run a script. It must be a constant: a model's text goes in args or on stdin. */
	command(script: string, args: string[] = []): string[] {
		return ["exec", this.name, "--", "sh", "-c", script, "sh", ...args];
	}

	sh(script: string, args: string[], options?: Options): Promise<Outcome> {
		return hutch(this.command(script, args), options);
	}

	/** Turns a model's path into one inside, by its text alone. That is absolute, so nothing takes it for a flag. */
	resolve(given = "."): string {
		if (given.includes("\0")) throw new Error("A path cannot hold a NUL");
		const plain = bounded("path", given, 4096).replace(/^@/, "");
		const inHome = beneath("~", plain);
		if (inHome !== undefined) return posix.resolve(this.home + inHome);
		const path = posix.resolve(this.dir, plain);
		// The user, and Pi's list of instruction files, name the project by its path on the host.
		const inProject = beneath(this.project, path);
		return inProject === undefined || beneath(this.dir, path) !== undefined ? path : this.dir + inProject;
	}
}
