// The sandbox tool and the /pi-sandbox command. Neither can widen the policy.

import { type ExtensionAPI, truncateHead } from "@earendil-works/pi-coding-agent";
import { Type } from "typebox";
import { hutch, MiB, query } from "./cli.ts";
import { type Conversation, teller } from "./conversation.ts";
import type { Explanation, Sandbox } from "./sandbox.ts";
import { messageOf, paragraphs, textResult } from "./text.ts";

const MAX_HOSTS = 50;

interface Stats {
	state: string;
	boosted: boolean;
	disk: number;
	threads: number;
	limits: { cpus: number; memory: number; disk: number; pids: number };
}

const size = (bytes: number) =>
	bytes < 1024 * MiB ? `${Math.round(bytes / MiB)} MiB` : `${+(bytes / 1024 / MiB).toFixed(1)} GiB`;

async function status({ name, dir }: Sandbox): Promise<string> {
	const [stats, policy] = await Promise.all([query<Stats>("stats", name), query<Explanation>("explain", name)]);
	const { cpus, memory, disk, pids } = stats.limits;
	const hosts = (policy.reachable ?? []).map(({ what }) => what);
	const more = hosts.length > MAX_HOSTS ? ` and ${hosts.length - MAX_HOSTS} more` : "";
	return [
		`sandbox: ${name}, ${stats.state}, on ${policy.backend}`,
		`workspace: ${policy.workspace}, at ${dir}`,
		`limits${stats.boosted ? " (boosted)" : ""}: ${cpus} cpus, ${size(memory)} memory, ${size(disk)} disk, ${pids} threads`,
		`in use: ${size(stats.disk)} disk, ${stats.threads} threads`,
		`network: ${policy.net}; allowed: ${hosts.slice(0, MAX_HOSTS).join(" ") || "nothing"}${more}`,
	].join("\n");
}

async function boost(box: Sandbox): Promise<string> {
	return paragraphs((await hutch(["boost", box.name])).stderr, await status(box));
}

/** For the user alone: `hutch diff` masks no secret, not even in a name, so this must never be a message or a result. */
async function diff(box: Sandbox): Promise<string> {
	const { stdout, stderr } = await hutch(["diff", box.name, "--stat", "--no-pager"]);
	const { content, truncated } = truncateHead(stdout.toString(), { maxLines: 100 });
	return paragraphs(content, truncated ? `For the rest: hutch diff ${box.name}` : "", stderr) || "No changes";
}

export function registerControls(pi: ExtensionAPI, conversation: Conversation): void {
	pi.registerTool({
		name: "sandbox",
		label: "sandbox",
		description:
			"Inspect the sandbox that your tools run in. status shows its workspace, limits and allowed hosts. " +
			"boost raises its CPU, memory, disk and thread limits to the user's ceiling. Only the user can grant hosts or files.",
		promptSnippet: "Show the sandbox's status, or raise its limits",
		parameters: Type.Object({ action: Type.Unsafe<"status" | "boost">({ type: "string", enum: ["status", "boost"] }) }),
		async execute(_id, { action }, _signal, _onUpdate, ctx) {
			return textResult(await (action === "boost" ? boost : status)(await conversation.sandbox(ctx)), undefined);
		},
	});

	const actions = new Map(Object.entries({ status, boost, diff }));
	pi.registerCommand("pi-sandbox", {
		description: "Show the hutch sandbox; boost raises its limits, diff lists a copy's changes",
		getArgumentCompletions: (prefix) =>
			[...actions.keys()].filter((value) => value.startsWith(prefix)).map((value) => ({ value, label: value })),
		async handler(args, ctx) {
			const [tell, action] = [teller(ctx), actions.get(args.trim() || "status")];
			if (!action) return tell(`Usage: /pi-sandbox [${[...actions.keys()].join("|")}]`, "error");
			try {
				tell(await action(await conversation.sandbox(ctx)));
			} catch (error) {
				tell(messageOf(error), "error");
			}
		},
	});
}
