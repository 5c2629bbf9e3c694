// The use of models, added up by member, day or provider.

import { get, orgPath } from "./api.js";
import { h, show } from "./dom.js";
import { pager } from "./pager.js";
import { nameIn } from "./people.js";
import { atLeast } from "./viewer.js";
import { button, card, empty, table } from "./widgets.js";

const days = 30;

/** The server sends no more than this, the newest first. */
const maxRows = 100_000;

/** @type {Measure[]} */
const measures = ["requests", "input_tokens", "cached_tokens", "output_tokens"];

/** @typedef {"member" | "day" | "style"} Grouping */
const groupings = { member: "Member", day: "Day", style: "Provider" };

/** Days stay the newest first, and the others go by their tokens. @param {Usage[]} all @param {Grouping} by */
function totals(all, by) {
	/** @type {Map<string, Usage>} */
	const sums = new Map();
	for (const u of all) {
		const sum = sums.get(u[by]);
		if (sum) for (const measure of measures) sum[measure] += u[measure];
		else sums.set(u[by], { ...u });
	}
	const rows = [...sums.values()];
	return by === "day" ? rows : rows.sort((a, b) => b.input_tokens + b.output_tokens - a.input_tokens - a.output_tokens);
}

/** @param {Org} org @param {Map<string, Member>} members @param {AbortSignal} signal */
export async function usageCard(org, members, signal) {
	/** @type {Usage[]} */
	const all = await get(`${orgPath(org.id)}/usage?days=${days}`, signal);
	const title = `${atLeast("admin") ? "Use" : "Your use"} in the last ${days} days`;
	if (!all.length) return card(title, "", empty("None yet", "A call counts here when a sandbox makes it with its virtual key."));
	/** @type {Grouping[]} */
	const offered = atLeast("admin") ? ["member", "day", "style"] : ["day", "style"];
	const [choices, list] = [h("div", { class: "switch", role: "group", "aria-label": "Add up by" }), h("div", "usage")];
	const pages = pager(draw);
	let [by] = offered;

	/** @param {Usage} u */
	const row = (u) =>
		h(
			"tr",
			"",
			h("td", by === "day" ? "time" : "", by === "member" ? nameIn(members, u.member) : u[by]),
			measures.map((measure) => h("td", "time", u[measure].toLocaleString("en"))),
		);

	/** @param {Grouping} grouping */
	function regroup(grouping) {
		by = grouping;
		pages.rewind();
		draw();
	}

	function draw() {
		const [page, controls] = pages.cut(totals(all, by));
		show(
			choices,
			offered.map((each) => button(groupings[each], () => regroup(each), { "aria-pressed": String(each === by) })),
		);
		const first = by === "day" ? "Day, in UTC" : groupings[by];
		show(list, table(title, [first, "Requests", "Tokens in", "Of those, cached", "Tokens out"], page.map(row)), controls);
	}

	draw();
	const cut = `These totals may lack use on ${all.at(-1)?.day} and before: the server lists only 100,000 rows.`;
	return card(title, choices, all.length >= maxRows && h("div", "note", h("p", "", cut)), list);
}
