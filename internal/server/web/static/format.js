// Numbers and times, for people.

/** @param {number} bytes */
export function size(bytes) {
	const unit = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
	const number = bytes / 1024 ** unit;
	return `${Number(number.toFixed(number < 10 ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB"][unit]}`;
}

/** @param {number} cores */
export const percent = (cores) => `${Math.round(cores * 100)}%`;

/** @param {number} n @param {string} noun */
export const count = (n, noun, plural = `${noun}s`) => `${n.toLocaleString("en")} ${n === 1 ? noun : plural}`;

/** @param {number} milliseconds */
export function span(milliseconds) {
	const seconds = Math.max(0, Math.round(milliseconds / 1000));
	if (seconds < 90) return `${seconds} s`;
	if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
	return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : count(Math.round(seconds / 86_400), "day");
}

/** @param {string} time */
export function clock(time) {
	const date = new Date(time);
	const day =
		date.toDateString() === new Date().toDateString()
			? ""
			: `${date.toLocaleDateString([], { month: "short", day: "numeric" })} `;
	return day + date.toTimeString().slice(0, 8);
}

/** @param {string} time */
export const day = (time) => new Date(time).toLocaleDateString([], { dateStyle: "medium" });

/** @param {string} text */
export const shellWord = (text) => (/^[\w./:@-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/** @param {Sandbox} s */
export function place(s) {
	const project = s.project.split(/[/\\]/).at(-1);
	const words = { live: `live in ${project}`, copy: `copy of ${project}`, readonly: `reads ${project}` };
	return Object.entries(words).find(([mode]) => mode === s.workspace)?.[1] ?? "private workspace";
}

// biome-ignore lint/suspicious/noControlCharactersInRegex: they are what a terminal's sequences are made of
const sequences = /\x1b(\[[0-?]*[ -/]*[@-~]|[\]P_^][^\x07\x1b\n]*(\x07|\x1b\\)?|[ -/]*[0-~])|\x07/g;

/** Drops a terminal's sequences, and of a line that was redrawn keeps the last state. @param {string} text */
export function plain(text) {
	const lines = text.replace(sequences, "").split("\n");
	return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}
