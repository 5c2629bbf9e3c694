// Holds a command's output in bounded memory. Pi's own would spill it, without a limit, to a file that the model cannot read.

import { DEFAULT_MAX_BYTES, DEFAULT_MAX_LINES, type TruncationResult, truncateTail } from "@earendil-works/pi-coding-agent";
import { MiB } from "./cli.ts";
import type { Sandbox } from "./sandbox.ts";
import { messageOf } from "./text.ts";

const MAX_HEAD = 16 * MiB;
const MAX_TAIL = 4 * DEFAULT_MAX_BYTES;
const SAVE = 'f=$(mktemp -t pi-bash-XXXXXX) && cat > "$f" && printf %s "$f"';

export interface Saved {
	fullOutputPath?: string;
	fullOutputError?: string;
}

export class Output {
	private readonly head: Buffer[] = [];
	private headBytes = 0;
	private last = Buffer.alloc(0);
	private bytes = 0;
	private newlines = 0;

	add(chunk: Buffer): void {
		if (this.headBytes < MAX_HEAD) {
			this.head.push(chunk);
			this.headBytes += chunk.length;
		}
		this.last = Buffer.concat([this.last, chunk]).subarray(-MAX_TAIL);
		this.bytes += chunk.length;
		for (let i = 0; i < chunk.length; i++) if (chunk[i] === 10) this.newlines++;
	}

	tail(maxLines = DEFAULT_MAX_LINES, maxBytes = DEFAULT_MAX_BYTES): TruncationResult {
		const totalLines = this.newlines + (this.bytes > 0 && this.last.at(-1) !== 10 ? 1 : 0);
		return { ...truncateTail(this.last.toString(), { maxLines, maxBytes }), totalLines, totalBytes: this.bytes };
	}

	/** Returns all of it, or its start and its end around a note of what is missing. */
	whole(): Buffer {
		const rest = this.bytes - this.headBytes;
		const gap = rest > this.last.length ? `\n\n[... ${rest - this.last.length} bytes omitted ...]\n\n` : "";
		return Buffer.concat([...this.head, Buffer.from(gap), this.last.subarray(Math.max(0, this.last.length - rest))]);
	}

	async save(box: Sandbox): Promise<Saved> {
		try {
			return { fullOutputPath: (await box.sh(SAVE, [], { input: this.whole(), maxBytes: 4096 })).stdout.toString() };
		} catch (error) {
			return { fullOutputError: messageOf(error) };
		}
	}
}

export function whereSaved({ fullOutputPath, fullOutputError }: Saved): string {
	return fullOutputPath ? `Full output: ${fullOutputPath}` : `Could not save the full output: ${fullOutputError}`;
}
