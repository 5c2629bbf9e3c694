// Shows a diff.

import { h } from "./dom.js";
import { count } from "./format.js";
import { badge } from "./widgets.js";

const [maxFiles, maxLines] = [500, 20_000];

/** @param {Flag[]} flags */
export const flagList = (flags) =>
	h(
		"ul",
		"flags",
		flags.map((f) => h("li", "", badge(f.kind, "warn"), " ", h("code", "", f.path), " ", f.why)),
	);

/** @param {FileChange} f */
function fileRow(f) {
	const lines = f.binary ? h("span", "muted", "binary") : [h("span", "plus", `+${f.added}`), h("span", "minus", `−${f.removed}`)];
	return h(
		"li",
		"row slim",
		h("code", "grow", f.old_path ? `${f.old_path} → ${f.path}` : f.path),
		h("div", "actions small", lines, badge(f.status)),
	);
}

/** Every line is shown. Its look goes by its first character, which inside a hunk is git's and not the file's. @param {string[]} lines */
function painted(lines) {
	let inHunk = false;
	return lines.map((line) => {
		if (line.startsWith("@@")) inHunk = true;
		else if (!/^[-+ \\]/.test(line)) inHunk = false;
		const look = line.startsWith("diff ")
			? "file"
			: !inHunk || line[0] === "@"
				? "muted"
				: { "+": "plus", "-": "minus" }[line[0]];
		return h("span", look ?? "", `${line.replace(/\r$/, "")}\n`);
	});
}

/** @param {Diff} diff @returns {Child} */
export function diffView(diff) {
	const files = diff.files ?? [];
	const lines = diff.patch ? diff.patch.replace(/\n$/, "").split("\n") : [];
	const cut = (/** @type {number} */ over, /** @type {string} */ noun) =>
		over > 0 && h("p", "note warn", `Not shown: ${count(over, noun)}. hutch diff has all of it.`);
	return [
		!!diff.flags?.length &&
			h(
				"div",
				"note warn",
				h("strong", "", "Look closely at these: they could run on your machine, or leak something."),
				flagList(diff.flags),
			),
		diff.notices?.map((notice) => h("p", "note warn", notice)),
		h(
			"ul",
			"rows",
			diff.commits
				?.slice(0, maxFiles)
				.map((c) => h("li", "row slim", h("span", "grow", c.subject), h("code", "muted", c.id.slice(0, 8)), badge("commit"))),
			files.slice(0, maxFiles).map(fileRow),
		),
		cut((diff.commits?.length ?? 0) - maxFiles, "commit"),
		cut(files.length - maxFiles, "file"),
		cut(lines.length - maxLines, "line"),
		lines.length > 0 && h("pre", "patch", painted(lines.slice(0, maxLines))),
	];
}
