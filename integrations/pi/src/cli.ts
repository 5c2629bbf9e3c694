// Starts hutch, the only program that this extension runs on the host.

import { spawn } from "node:child_process";
import { accessSync, constants, statSync } from "node:fs";
import { delimiter, isAbsolute } from "node:path";
import { real, throughProject } from "./paths.ts";

export const MiB = 1024 * 1024;
const MAX_STDERR = 16 * 1024;
/** Longer than a start may queue for a slot. */
const DEFAULT_SECONDS = 300;

const INSTALL = "hint: the user must install hutch outside the project, on PATH or at an absolute HUTCH_BIN, and start Pi again";

function isProgram(path: string): boolean {
	try {
		accessSync(path, constants.X_OK);
		return statSync(path).isFile();
	} catch {
		return false;
	}
}

const { HUTCH_BIN, PATH = "" } = process.env;
const candidates = HUTCH_BIN ? [HUTCH_BIN] : PATH.split(delimiter).map((folder) => folder && `${folder}/hutch`);
// Chosen once, and never from the project: a sandbox can write there, and node_modules/.bin is often on PATH.
const found = candidates.find((path) => isAbsolute(path) && !throughProject(process.cwd(), path) && isProgram(path));
const program = found && real(found);

/** A resumed conversation may have another project than the folder that Pi started in. */
export function checkProgram(project: string): void {
	if (found && throughProject(project, found)) throw new Error(`Cannot run hutch: ${found} is in the project\n${INSTALL}`);
}

export interface Options {
	input?: string | Buffer;
	signal?: AbortSignal;
	seconds?: number;
	/** Takes stdout as it comes. Without it, stdout is returned, and may be up to maxBytes. */
	onData?: (chunk: Buffer) => void;
	maxBytes?: number;
	/** It is interrupted, and not killed. */
	cleansUp?: boolean;
}

export interface Outcome {
	status: number;
	stdout: Buffer;
	stderr: string;
	/** Why it was ended early. */
	cut?: "aborted" | "timeout" | "size";
}

/** Runs hutch, and rejects only if it cannot be started. */
export function attempt(args: string[], options: Options = {}): Promise<Outcome> {
	const { input, signal, onData, seconds = DEFAULT_SECONDS, maxBytes = 16 * MiB } = options;
	return new Promise((resolve, reject) => {
		const outcome: Outcome = { status: 125, stdout: Buffer.alloc(0), stderr: "" };
		if (signal?.aborted) return resolve({ ...outcome, cut: "aborted" });
		if (!program) {
			const why = HUTCH_BIN ? `HUTCH_BIN (${HUTCH_BIN}) is no absolute path of a program` : "it is not on PATH";
			return reject(new Error(`Cannot run hutch: ${why} outside the project\n${INSTALL}`));
		}
		// hutch needs the host's environment to find its state; its policy decides what passes inside.
		// Detached, it has no terminal on which to ask questions over Pi's screen.
		const child = spawn(program, args, { detached: true });
		const end = (why: Outcome["cut"]) => {
			outcome.cut ??= why;
			// The death of `hutch exec` ends all that the command started, which a forwarded signal would not.
			child.kill(options.cleansUp ? "SIGINT" : "SIGKILL");
		};
		const abort = () => end("aborted");
		const timer = Number.isFinite(seconds) ? setTimeout(end, seconds * 1000, "timeout") : undefined;
		signal?.addEventListener("abort", abort);
		process.once("exit", abort);

		const chunks: Buffer[] = [];
		let size = 0;
		child.stdout.on("data", (chunk: Buffer) => {
			size += chunk.length;
			if (onData) onData(chunk);
			else if (size > maxBytes) end("size");
			else chunks.push(chunk);
		});
		child.stderr.setEncoding("utf8").on("data", (text: string) => {
			outcome.stderr = (outcome.stderr + text).slice(-MAX_STDERR);
		});
		// A command need not read its input; the status tells how it went.
		child.stdin.on("error", () => {}).end(input);
		child.on("error", (error) => reject(new Error(`Cannot run hutch: ${error.message}\n${INSTALL}`)));
		child.on("close", (status) => {
			clearTimeout(timer);
			signal?.removeEventListener("abort", abort);
			process.off("exit", abort);
			resolve({ ...outcome, status: status ?? 125, stdout: Buffer.concat(chunks), stderr: outcome.stderr.trim() });
		});
	});
}

/** Runs hutch, and rejects unless it succeeds. */
export async function hutch(args: string[], options?: Options): Promise<Outcome> {
	const outcome = await attempt(args, options);
	if (outcome.cut) {
		const why = { aborted: "Operation aborted", timeout: "Operation timed out", size: "Too much to read at once; use bash" };
		throw new Error(why[outcome.cut]);
	}
	if (outcome.status !== 0) {
		// With --json, a failure is told on stdout.
		throw new Error(outcome.stderr || outcome.stdout.toString("utf8", 0, MAX_STDERR) || `hutch ended with ${outcome.status}`);
	}
	return outcome;
}

export async function query<T>(command: string, ...args: string[]): Promise<T> {
	return JSON.parse((await hutch([command, "--json", ...args])).stdout.toString());
}
