// Gives a conversation its sandbox: made at first use, forked with it, and stopped when it is left.

import { open, realpath } from "node:fs/promises";
import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { attempt, checkProgram, hutch, query } from "./cli.ts";
import { checkProtected, protectingFlags } from "./host.ts";
import { type Explanation, Sandbox, type Tell } from "./sandbox.ts";
import { messageOf, printable, shellWord } from "./text.ts";

export function teller(ctx: ExtensionContext): Tell {
	const ui = ctx.hasUI ? ctx.ui : undefined;
	return (text, level = "info") => {
		if (!text) return;
		if (ui) ui.notify(printable(text), level);
		else console.error(printable(text));
	};
}

export class Conversation {
	private opening?: Promise<Sandbox>;

	/** Rejects if there is no sandbox to be had. The next call tries again. */
	sandbox(ctx: ExtensionContext): Promise<Sandbox> {
		this.opening ??= start(ctx).catch((error) => {
			this.opening = undefined;
			const next = "Once the user has fixed that, try again; `hutch doctor` checks the machine.";
			throw new Error(`Nothing was run, because the sandbox did not start.\n${messageOf(error)}\n${next}`);
		});
		return this.opening;
	}

	/** Stops the sandbox. It is removed only if the conversation cannot be resumed and no work would go with it. */
	async leave(ctx: ExtensionContext, tell: Tell): Promise<void> {
		const name = nameOf(ctx.sessionManager.getSessionId());
		// After a reload, a sandbox may be running that this instance never opened.
		await this.opening?.catch(() => {});
		this.opening = undefined;
		const found = (await list(ctx).catch(() => [])).find((entry) => entry.name === name);
		if (!found) return;
		tell((await hutch(["stop", name])).stderr);
		const word = shellWord(name);
		if (found.workspace === "copy" && (await attempt(["diff", name, "--stat", "--exit-code"])).status !== 0) {
			tell(`hutch: work waits in a copy: hutch diff ${word}, then hutch merge ${word}`, "warning");
		} else if (!ctx.sessionManager.getSessionFile() && found.workspace !== "private") {
			tell((await attempt(["rm", name])).stderr);
		}
	}
}

const nameOf = (sessionId: string) => `pi-${sessionId}`;

async function list(ctx: ExtensionContext) {
	checkProgram(ctx.cwd);
	return query<{ name: string; project: string; workspace: Explanation["workspace"] }[]>("ls");
}

function confining(policy: Explanation): Explanation {
	if (policy.enforces.files) return policy;
	throw new Error(`The ${policy.backend} backend confines no files\nhint: choose another in hutch's config.toml`);
}

async function start(ctx: ExtensionContext): Promise<Sandbox> {
	const name = nameOf(ctx.sessionManager.getSessionId());
	const [tell, project, all] = [teller(ctx), await realpath(ctx.cwd), await list(ctx)];
	const existing = all.find((entry) => entry.name === name);
	if (existing?.project && existing.project !== project) {
		throw new Error(`${name} belongs to ${existing.project}\nhint: resume the conversation there, or /fork it`);
	}
	const { workspace } = existing ?? confining(await query<Explanation>("explain", "-C", project));
	const flags = workspace === "live" ? await protectingFlags(project) : [];
	const parent = existing ? undefined : await parentName(ctx);
	if (parent && all.some((entry) => entry.name === parent && entry.project === project)) {
		tell((await hutch(["fork", parent, name])).stderr);
	}
	tell((await hutch(["create", name, "--if-missing", "-C", project, ...flags])).stderr);

	const places = await hutch(["exec", name, "--", "sh", "-c", 'printf "%s\\0" "$PWD" "$HOME"']);
	const [dir, home] = places.stdout.toString().split("\0");
	if (!dir || !home) throw new Error(`${name} has no workspace or no home`);
	const policy = confining(await query<Explanation>("explain", name));
	if (policy.workspace === "live") await checkProtected(name, project);
	if (ctx.hasUI) ctx.ui.setStatus("hutch", `hutch: ${policy.backend}, ${policy.workspace}`);
	return new Sandbox(name, ctx.cwd, dir, home, policy, tell);
}

/** Names the sandbox of the conversation that this one was forked from, whose id is in the first line of its file. */
async function parentName(ctx: ExtensionContext): Promise<string | undefined> {
	const path = ctx.sessionManager.getHeader()?.parentSession;
	const file = path && (await open(path).catch(() => undefined));
	if (!file) return undefined;
	const { buffer } = await file.read(Buffer.alloc(16 * 1024)).finally(() => file.close());
	return nameOf(JSON.parse(buffer.toString("utf8", 0, buffer.indexOf("\n"))).id);
}
