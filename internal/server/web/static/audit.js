// An organisation's audit trail, the newest first.

import { get, orgPath } from "./api.js";
import { h, prose, show } from "./dom.js";
import { clock, day } from "./format.js";
import { pageSize, turner } from "./pager.js";
import { atLeast } from "./viewer.js";
import { button, card, table } from "./widgets.js";

/** @param {AuditEntry} e */
function row(e) {
	const thisYear = new Date(e.time).getFullYear() === new Date().getFullYear();
	return h(
		"tr",
		{ "data-key": e.seq },
		h("td", { class: "muted time", title: `Entry ${e.seq}, ${e.time}` }, thisYear ? clock(e.time) : day(e.time)),
		h("td", "time", h("code", "", e.action)),
		h("td", "long", e.target),
		h("td", "long muted", e.detail),
		h("td", "long muted by", e.actor),
	);
}

/** @param {Org} org @param {AbortSignal} signal */
export async function auditTab(org, signal) {
	const list = h("div");

	/** @param {number[]} trail has the last entry of each page before the one to show */
	async function load(trail) {
		// One more than is shown tells whether there are older ones.
		/** @type {AuditEntry[]} */
		const entries = await get(`${orgPath(org.id)}/audit?limit=${pageSize + 1}&before=${trail.at(-1) ?? 0}`, signal);
		const page = entries.slice(0, pageSize);
		const buttons = [
			trail.length > 0 && button("Newer", () => load(trail.slice(0, -1))),
			entries.length > pageSize && button("Older", () => load([...trail, page[pageSize - 1].seq])),
		];
		show(
			list,
			table("Audit trail", ["Time", "Act", "On", "Detail", "By"], page.map(row)),
			buttons.some(Boolean) && turner(`Page ${trail.length + 1}`, buttons),
		);
		if (list.getBoundingClientRect().top < 0) scrollTo(0, 0);
	}

	await load([]);
	const check = `${atLeast("operator") ? "Check" : "The operator checks"} that no entry was changed with \`hutchd audit verify\`.`;
	return h(
		"div",
		"stack tight audit",
		card(
			"Audit trail",
			button("Refresh", () => load([]), { class: "quiet" }),
			list,
		),
		h("p", "muted small", prose(check)),
	);
}
