import { formatSize } from "@earendil-works/pi-coding-agent";

export function messageOf(error: unknown): string {
	return error instanceof Error ? error.message : String(error);
}

/** Keeps text that came from a sandbox from steering the user's terminal. */
export function printable(text: string): string {
	return text.replace(/[^\P{C}\n\t]/gu, "?");
}

/** Quotes a word of a command that is shown to the user. */
export function shellWord(word: string): string {
	return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

export function bounded(what: string, text: string, maxBytes: number): string {
	if (Buffer.byteLength(text) > maxBytes) throw new Error(`The ${what} is over ${formatSize(maxBytes)}`);
	return text;
}

export function paragraphs(...parts: (string | undefined)[]): string {
	return parts.filter(Boolean).join("\n\n");
}

export function textResult<Details>(text: string, details: Details) {
	return { content: [{ type: "text" as const, text }], details };
}
