// Tells the user and the model what a sandbox was refused, and what would allow it.

import { hutch, MiB } from "./cli.ts";
import type { Tell } from "./sandbox.ts";
import { messageOf, shellWord } from "./text.ts";

const MAX_SHOWN = 10;
const POLL_MS = 2000;

interface Event {
	time: string;
	kind: string;
	host?: string;
	port?: number;
	path?: string;
	reason?: string;
	remedy?: string;
}

export class Refusals {
	private readonly since = Date.now();
	private lastLine = "";
	private readonly untold = new Set<string>();

	constructor(
		private readonly name: string,
		private readonly tell: Tell,
	) {}

	/** Shows a refusal to the user, and returns it for the model. */
	report(what: string, remedy?: string): string {
		const text = this.describe(what, remedy);
		this.tell(text, "warning");
		return text;
	}

	/** Shows refusals while a command runs, since under `net = "ask"` it waits for the user. Returns them for the model. */
	async during<T>(work: Promise<T>): Promise<[T, string]> {
		let polling: Promise<void> | undefined;
		const timer = setInterval(() => {
			polling ??= this.poll().then(() => (polling = undefined));
		}, POLL_MS);
		const result = await work.finally(() => clearInterval(timer));
		await polling;
		await this.poll();
		const text = [...this.untold].join("\n");
		this.untold.clear();
		return [result, text];
	}

	private describe(what: string, remedy?: string): string {
		if (!remedy) return `[hutch: ${what}]`;
		const name = shellWord(this.name);
		let how = remedy;
		if (remedy.startsWith("--allow ")) how = `hutch allow ${name} ${remedy.slice("--allow ".length)}`;
		else if (remedy.startsWith("-")) how = `hutch set ${name} ${remedy}`;
		return `[hutch: ${what}. The user can allow it, outside the sandbox: ${how} ]`;
	}

	private async poll(): Promise<void> {
		try {
			for (const event of await this.unseen()) {
				const subject = `${event.host ? `${event.host}:` : ""}${event.port || ""}${event.path ?? ""}`.slice(0, 300);
				const text =
					event.kind === "limit"
						? this.describe(`${event.reason}. /pi-sandbox boost, or the sandbox tool, raises the limits`)
						: this.describe(`refused ${event.kind} ${subject}: ${event.reason}`, event.remedy);
				if (this.untold.has(text) || this.untold.size > MAX_SHOWN) continue;
				const shown = this.untold.size < MAX_SHOWN ? text : `[hutch: for more, hutch events --denied ${shellWord(this.name)} ]`;
				this.untold.add(shown);
				this.tell(shown, "warning");
			}
		} catch (error) {
			// The command has run, so its result must still reach the model.
			this.untold.add(`[hutch: cannot list refusals: ${messageOf(error)}]`);
		}
	}

	private async unseen(): Promise<Event[]> {
		let tail = Buffer.alloc(0);
		const onData = (chunk: Buffer) => {
			tail = Buffer.concat([tail, chunk]).subarray(-MiB);
		};
		await hutch(["events", this.name, "--denied", "--json"], { onData });
		const lines = tail
			.toString()
			.split("\n")
			.slice(tail.length < MiB ? 0 : 1, -1);
		const fresh = lines.slice(lines.lastIndexOf(this.lastLine) + 1);
		this.lastLine = lines.at(-1) ?? "";
		return fresh.map((line): Event => JSON.parse(line)).filter((event) => Date.parse(event.time) >= this.since);
	}
}
