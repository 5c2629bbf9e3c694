// Shows what a piece of code has made. Pictures are images, where no script runs, and HTML is text.

import { h } from "./dom.js";
import { count, plain } from "./format.js";
import { table } from "./widgets.js";

const [maxRows, maxColumns] = [100, 50];

/** @param {unknown} value */
const cell = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** @param {unknown} data */
function frame(data) {
	const all = data && typeof data === "object" ? Object.entries(data) : [];
	if (!all.length || !all.every(([, values]) => Array.isArray(values))) return;
	const columns = all.slice(0, maxColumns);
	const length = Math.min(columns[0][1].length, maxRows);
	const rows = Array.from({ length }, (_, i) =>
		h(
			"tr",
			"",
			columns.map(([, values]) => h("td", "", cell(values[i]))),
		),
	);
	const cut = length < columns[0][1].length || all.length > maxColumns;
	return [
		table(
			"Table",
			columns.map(([name]) => name),
			rows,
		),
		cut && h("p", "muted small", `The first ${count(length, "row")} of ${count(columns.length, "column")}.`),
	];
}

/** @param {Display} d @returns {Child} */
function display(d) {
	const source =
		(d.png && `data:image/png;base64,${d.png}`) ||
		(d.jpeg && `data:image/jpeg;base64,${d.jpeg}`) ||
		(d.svg && `data:image/svg+xml,${encodeURIComponent(d.svg)}`);
	if (source) return h("img", { src: source, alt: d.text?.slice(0, 200) || "A picture that the code made" });
	return frame(d.data) ?? h("pre", "", d.html ?? d.markdown ?? d.text ?? d.latex ?? JSON.stringify(d.json, null, 2));
}

/** @param {CodeResult} r @param {string} network The link to the Network tab. @returns {Child} */
export function resultView(r, network) {
	const notes = [
		...(r.notices ?? []),
		r.limit && `It hit the limit on ${r.limit}.`,
		r.output_file && `More of the output is in ${r.output_file}.`,
		r.install && ["To install what is missing, run ", h("code", "", r.install)],
		...(r.refusals ?? [])
			.slice(0, 5)
			.map((e) => [`${e.host || e.path} was blocked: ${e.reason}. `, h("a", { href: network }, "See Network.")]),
	];
	const parts = [
		r.stdout && h("pre", "", plain(r.stdout)),
		r.stderr && h("pre", "muted", plain(r.stderr)),
		...(r.displays ?? []).map(display),
		r.error && h("pre", "minus", plain(r.error.traceback || `${r.error.name}: ${r.error.value}`)),
		r.status !== 0 && !r.error && h("p", "minus", `It ended with status ${r.status}.`),
		...notes.map((note) => note && h("p", "note warn", note)),
	];
	return parts.some(Boolean) ? parts : h("p", "muted", "Done, with no output.");
}
