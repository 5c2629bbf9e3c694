// The bash tool and the user's ! commands.

import {
	type BashOperations,
	createBashToolDefinition,
	type ExtensionAPI,
	formatSize,
	type TruncationResult,
} from "@earendil-works/pi-coding-agent";
import { attempt, MiB, type Options } from "./cli.ts";
import type { Conversation } from "./conversation.ts";
import { Output, type Saved, whereSaved } from "./output.ts";
import type { Sandbox } from "./sandbox.ts";
import { bounded, messageOf, paragraphs, textResult } from "./text.ts";

const MAX_SECONDS = 2_147_483;
const UPDATE_MS = 100;
/** Twice this stays under the size at which Pi moves the output of a ! command to a file on the host. */
const PART = { lines: 900, bytes: 16 * 1024 };

// The command comes on stdin, as an argument holds only 128 KiB. The space keeps eval from seeing a flag.
// One stream keeps the output in order, and leaves stderr to hutch.
const SHELL = `exec "$(command -v bash || echo sh)" -c 'eval " $(cat)"' 2>&1`;

async function run(box: Sandbox, command: string, options: Options) {
	const input = bounded("command", command, MiB);
	const [outcome, refusals] = await box.refusals.during(attempt(box.command(SHELL), { ...options, input }));
	if (outcome.status === 125 && outcome.stderr && !outcome.cut) throw new Error(outcome.stderr);
	return { ...outcome, refusals };
}

function truncationNote(tail: TruncationResult, saved: Saved): string {
	const { totalLines, outputLines } = tail;
	const shown = tail.lastLinePartial
		? `last ${formatSize(tail.outputBytes)} of line ${totalLines}`
		: `lines ${totalLines - outputLines + 1}-${totalLines} of ${totalLines}`;
	const limit = tail.truncatedBy === "bytes" ? ` (${formatSize(tail.maxBytes)} limit)` : "";
	return `[Showing ${shown}${limit}. ${whereSaved(saved)}]`;
}

function userOperations(sandbox: () => Promise<Sandbox>): BashOperations {
	return {
		async exec(command, _cwd, { onData, signal }) {
			const output = new Output();
			const rest = new Output();
			let streaming = true;
			const take = (chunk: Buffer) => {
				output.add(chunk);
				streaming &&= !output.tail(PART.lines, PART.bytes).truncated;
				if (streaming) onData(chunk);
				else rest.add(chunk);
			};
			try {
				const box = await sandbox();
				const { status, refusals } = await run(box, command, { signal, onData: take, seconds: Infinity });
				const tail = rest.tail(PART.lines, PART.bytes);
				const gap = tail.truncated ? `\n[Some output is left out. ${whereSaved(await output.save(box))}]\n` : "";
				onData(Buffer.from(gap + tail.content + (refusals && `\n${refusals}\n`)));
				return { exitCode: status };
			} catch (error) {
				onData(Buffer.from(`${messageOf(error)}\n`));
				return { exitCode: 125 };
			}
		},
	};
}

export function registerShell(pi: ExtensionAPI, conversation: Conversation): void {
	pi.on("user_bash", (_event, ctx) => ({ operations: userOperations(() => conversation.sandbox(ctx)) }));

	pi.registerTool({
		...createBashToolDefinition("/", { exposeSessionEnvironment: false }),
		async execute(_id, { command, timeout }, signal, onUpdate, ctx) {
			if (timeout !== undefined && !(timeout > 0 && timeout <= MAX_SECONDS)) {
				throw new Error(`Invalid timeout: must be above 0 and at most ${MAX_SECONDS} seconds`);
			}
			const box = await conversation.sandbox(ctx);
			const [output, began] = [new Output(), performance.now()];
			let update: NodeJS.Timeout | undefined;
			const onData = (chunk: Buffer) => {
				output.add(chunk);
				update ??= setTimeout(() => {
					update = undefined;
					onUpdate?.(textResult(output.tail().content, undefined));
				}, UPDATE_MS);
			};
			onUpdate?.({ content: [], details: undefined });
			const prefix = pi.getSettings().shellCommandPrefix;
			const running = run(box, prefix ? `${prefix}\n${command}` : command, { signal, onData, seconds: timeout ?? Infinity });
			const { status, cut, refusals } = await running.finally(() => clearTimeout(update));

			const truncation = output.tail();
			const saved = truncation.truncated ? await output.save(box) : undefined;
			const text = paragraphs(
				truncation.content || (cut ? "" : "(no output)"),
				saved && truncationNote(truncation, saved),
				refusals,
			);
			if (cut)
				throw new Error(paragraphs(text, cut === "timeout" ? `Command timed out after ${timeout} seconds` : "Command aborted"));
			const truncated = truncation.totalBytes > MiB;
			return {
				...textResult(paragraphs(text, status ? `Command exited with code ${status}` : ""), saved && { truncation, ...saved }),
				isError: status !== 0,
				structuredContent: {
					output: truncated ? truncation.content : output.whole().toString(),
					truncated,
					...(truncated && saved?.fullOutputPath ? { full_output_path: saved.fullOutputPath } : {}),
					exit_code: status,
					wall_time_seconds: Math.round((performance.now() - began) / 100) / 10,
				},
			};
		},
	});
}
