// Sends Pi's tools into a hutch sandbox, one for each conversation.

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { registerControls } from "./control.ts";
import { Conversation, teller } from "./conversation.ts";
import { registerDelegation } from "./delegate.ts";
import { instructions, registerFileTools } from "./files.ts";
import { isOurs } from "./host.ts";
import { throughProject } from "./paths.ts";
import { registerSearchTools } from "./search.ts";
import { registerShell } from "./shell.ts";
import { messageOf, printable } from "./text.ts";

const HOST_TOOLS = "host-tools";

export default function (pi: ExtensionAPI): void {
	// All of this comes before anything that can fail: Pi carries on after an error in a handler,
	// and a tool that had not been replaced by then would run on the host.
	const conversation = new Conversation();
	registerShell(pi, conversation);
	registerFileTools(pi, conversation);
	registerSearchTools(pi, conversation);
	registerControls(pi, conversation);
	registerDelegation(pi, conversation);

	pi.registerFlag(HOST_TOOLS, {
		type: "string",
		description: "Tools that may run outside the hutch sandbox, with commas between",
	});
	pi.on("tool_call", ({ toolName }) => {
		const granted = String(pi.getFlag(HOST_TOOLS) ?? "").split(",");
		if (granted.includes(toolName) || isOurs(pi.getAllTools().find(({ name }) => name === toolName))) return undefined;
		return { block: true, reason: `${toolName} would run on the host. The user can allow it: pi --${HOST_TOOLS} ${toolName}` };
	});

	pi.on("session_start", async (_event, ctx) => {
		// A fork cannot wait for its first use, as the original may have moved on by then.
		if (ctx.sessionManager.getHeader()?.parentSession) await conversation.sandbox(ctx);
	});

	pi.on("before_agent_start", async ({ systemPromptOptions: prompt }, ctx) => {
		const tell = teller(ctx);
		const files = prompt.contextFiles.map((file) => ({ file, inProject: throughProject(ctx.cwd, file.path) }));
		// The project's stay out unless the sandbox can read them.
		prompt.contextFiles = files.filter(({ inProject }) => !inProject).map(({ file }) => file);
		try {
			const box = await conversation.sandbox(ctx);
			const { dir, policy } = box;
			const seen = files.map(async ({ file, inProject }) => {
				if (!inProject) return [file];
				// A hidden file reads as empty.
				const content = await instructions(box, inProject).catch(() => "");
				if (content) return [{ ...file, content }];
				if (file.content) tell(`hutch: ${file.path} is ignored, as the sandbox cannot read it`, "warning");
				return [];
			});
			prompt.contextFiles = (await Promise.all(seen)).flat();
			prompt.cwd = dir;
			prompt.sections.sandbox =
				"Your tools run in a hutch sandbox, without the user's other files or environment. If something is refused, " +
				"give the user the command that the refusal names; do not work around it." +
				(policy.workspace === "copy" ? " You work in a copy of the project, which the user merges later." : "");
		} catch (error) {
			tell(messageOf(error), "error");
		}
	});

	pi.on("session_shutdown", async ({ reason }, ctx) => {
		if (reason === "reload") return;
		// On quitting, Pi's screen is gone before a notice could be read.
		await conversation.leave(ctx, reason === "quit" ? (text) => text && console.error(printable(text)) : teller(ctx));
	});
}
