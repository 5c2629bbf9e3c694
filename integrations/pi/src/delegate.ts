// The tools that run commands in other sandboxes. Neither has more than the conversation's own.

import { type ExtensionAPI, truncateTail } from "@earendil-works/pi-coding-agent";
import { Type } from "typebox";
import { attempt, MiB, type Outcome } from "./cli.ts";
import type { Conversation } from "./conversation.ts";
import { bounded, paragraphs, textResult } from "./text.ts";

const MAX_SCRIPT = 100 * 1024;
const KEYS = ["id", "command", "needs", "check"];

/** JSON's strings and lists are TOML's too, but for DEL. */
function asToml(task: object): string {
	const declared = Object.entries(task).filter(([key]) => KEYS.includes(key));
	const lines = declared.map(([key, value]) => `${key} = ${JSON.stringify(value)}`);
	return `[[task]]\n${lines.join("\n").replaceAll("\x7f", "\\u007f")}\n`;
}

function resultOf({ status, stdout, stderr, cut }: Outcome) {
	if (cut) throw new Error("Operation aborted");
	const { content, truncated } = truncateTail(paragraphs(stdout.toString(), stderr));
	const told = paragraphs(content, truncated ? "[Only the end of the output is shown]" : "");
	if (status !== 0) throw new Error(paragraphs(told, `Ended with status ${status}`));
	return textResult(told || "(no output)", undefined);
}

export function registerDelegation(pi: ExtensionAPI, conversation: Conversation): void {
	pi.registerTool({
		name: "delegate",
		label: "delegate",
		description:
			"Run a few commands side by side (3 unless the user allows more), each in a fresh sandbox like yours on its own " +
			"copy of the workspace, and merge their work into it. A command may be another agent with a prompt. " +
			"One that conflicts is kept for the user.",
		promptSnippet: "Run commands side by side on copies of the workspace, and merge their work",
		parameters: Type.Object({
			tasks: Type.Array(
				Type.Object({
					id: Type.Optional(Type.String()),
					command: Type.String({ description: "A shell script" }),
					needs: Type.Optional(Type.Array(Type.String(), { description: "Ids whose work it builds on" })),
					check: Type.Optional(Type.String({ description: "A shell script that must pass before the merge" })),
				}),
			),
		}),
		async execute(_id, { tasks }, signal, _onUpdate, ctx) {
			const { name } = await conversation.sandbox(ctx);
			const input = tasks.map(asToml).join("");
			const options = { input, signal, seconds: Number.POSITIVE_INFINITY, cleansUp: true };
			return resultOf(await attempt(["delegate", "--", name], options));
		},
	});

	if (!process.env.HUTCH_TASK_SERVER && !process.env.HUTCH_SERVER) return;
	pi.registerTool({
		name: "remote_task",
		label: "remote_task",
		description:
			"Run a shell script in a throwaway sandbox on the user's server, with no project, secret or network, " +
			"for up to 300 s. Only its output comes back.",
		promptSnippet: "Run a throwaway script on a server",
		parameters: Type.Object({ command: Type.String(), stdin: Type.Optional(Type.String()) }),
		async execute(_id, { command, stdin = "" }, signal) {
			const args = ["task", "--net=off", "--", "sh", "-c", bounded("command", command, MAX_SCRIPT)];
			const options = { input: bounded("stdin", stdin, MiB), signal, seconds: 600, cleansUp: true };
			return resultOf(await attempt(args, options));
		},
	});
}
