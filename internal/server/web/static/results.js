// Shows what a piece of code has made. Pictures are images, where no script runs, and HTML is text.

import { h } from "./dom.js";
import { plain } from "./format.js";
import { scrolling } from "./widgets.js";

const [maxRows, maxColumns, maxMarkup] = [100, 50, 500_000];

/** @type {Record<string, string>} */
const entities = { "&lt;": "<", "&gt;": ">", "&amp;": "&", "&quot;": '"', "&#x27;": "'", "&nbsp;": " ", "&hellip;": "…" };

/** @param {string} row */
function cells(row) {
	const found = [...row.matchAll(/<t([hd])\b([^<>]*)>([^<]*)/g)];
	return found.map(([, kind, attributes, text]) => {
		const span = (/** @type {RegExp} */ pattern) => pattern.exec(attributes)?.[1];
		return h(
			kind === "h" ? "th" : "td",
			{ colspan: span(/colspan="(\d\d?)"/), rowspan: span(/rowspan="(\d\d?)"/) },
			text.replace(/&#?\w+;/g, (entity) => entities[entity] ?? entity),
		);
	});
}

/** Takes the text of a DataFrame's cells from its HTML, since its data has no index, and no order of columns. @param {Display} d */
function frame(d) {
	if (!d.data || !d.html || d.html.length > maxMarkup) return;
	const rows = d.html.split(/<tr\b/).slice(1);
	if (!rows.length || rows.length > maxRows || rows.some((row) => row.split(/<t[hd]\b/).length > maxColumns + 1)) return;
	const whole = /\d+ rows × \d+ columns/.exec(d.html.slice(-100))?.[0];
	const body = h(
		"tbody",
		"",
		rows.map((row) => h("tr", "", cells(row))),
	);
	return [scrolling("Table", h("table", "", body)), whole && h("p", "muted small", whole)];
}

/** @param {Display} d @returns {Child} */
function display(d) {
	const source =
		(d.png && `data:image/png;base64,${d.png}`) ||
		(d.jpeg && `data:image/jpeg;base64,${d.jpeg}`) ||
		(d.svg && `data:image/svg+xml,${encodeURIComponent(d.svg)}`);
	if (source) return h("img", { src: source, alt: d.text?.slice(0, 200) || "A picture that the code made" });
	if (d.data) return frame(d) ?? h("pre", "", d.text ?? JSON.stringify(d.data));
	return h("pre", "", d.html ?? d.markdown ?? d.text ?? d.latex ?? JSON.stringify(d.json, null, 2));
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
