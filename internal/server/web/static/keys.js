// API keys: the viewer's own, and for an admin everybody's.

import { act, get, orgPath } from "./api.js";
import { h, show } from "./dom.js";
import { day } from "./format.js";
import { pager } from "./pager.js";
import { chooser, isActive, nameIn, people } from "./people.js";
import { atLeast, isViewer, viewer } from "./viewer.js";
import { badge, button, card, checkbox, confirmed, empty, field, form, input, select, submit, toast } from "./widgets.js";

const lifetimes = [
	["1", "1 day"],
	["30", "30 days"],
	["90", "90 days"],
	["365", "1 year"],
	["0", "No end"],
];

/** @param {Key} key @param {() => void} dismiss */
function tokenNote(key, dismiss) {
	const token = key.token ?? "";
	const copy = () => navigator.clipboard.writeText(token).then(() => toast("The token is copied."));
	return h(
		"div",
		{ class: "card note good stack tight", role: "status", tabindex: -1 },
		h("p", "", "Copy the token of ", h("strong", "", key.name), " now. It is not shown again."),
		// A page has a clipboard only under HTTPS, or on loopback.
		h(
			"div",
			"actions",
			h("pre", "token", token),
			!!navigator.clipboard && button("Copy", copy),
			button("Done", dismiss, { class: "quiet" }),
		),
	);
}

/** @param {Org} org @param {AbortSignal} signal */
export async function keysTab(org, signal) {
	const path = `${orgPath(org.id)}/keys`;
	/** @type {Map<string, Member>} */
	const members = atLeast("admin") ? await people(org.id, signal) : new Map();
	/** The newest first. @type {Key[]} */
	let keys = (await get(path, signal)).reverse();
	const [list, fresh] = [h("div"), h("div")];
	const filter = input("filter", { type: "search", placeholder: "Filter", "aria-label": "Filter by name or member" });
	const name = input("name", { required: true, maxlength: 200, placeholder: "laptop" });
	const lifetime = select("lifetime", lifetimes, "90");
	const holder = viewer.member ? undefined : chooser("member", [...members.values()].filter(isActive));
	const [run, manage] = [input("run", { type: "checkbox", checked: true }), input("manage", { type: "checkbox" })];
	const pages = pager(draw);

	/** @param {Key} key */
	const holderOf = (key) => (isViewer(key.member) ? "yours" : nameIn(members, key.member));

	/** @param {Key} key */
	async function revoke(key) {
		if (!(await confirmed(`Revoke ${key.name}?`, "Whatever uses it is refused from now on.", "Revoke", "danger"))) return;
		await act("DELETE", `${path}/${encodeURIComponent(key.id)}`);
		keys = keys.filter(({ id }) => id !== key.id);
		show(fresh);
		draw();
	}

	/** @param {Key} key */
	function row(key) {
		const about = [
			atLeast("admin") && holderOf(key),
			`made ${day(key.created)}`,
			key.expires ? `ends ${day(key.expires)}` : "no end",
		];
		return h(
			"li",
			{ class: "row", "data-key": key.id },
			h("div", "grow", h("strong", "", key.name), h("p", "muted small", about.filter(Boolean).join(" · "))),
			h(
				"div",
				"actions",
				key.scopes.map((scope) => badge(scope)),
				atLeast(members.get(key.member)?.role ?? "member") &&
					button("Revoke", () => revoke(key), { class: "quiet", "aria-label": `Revoke ${key.name}` }),
			),
		);
	}

	function draw() {
		const word = filter.value.trim().toLowerCase();
		const [page, controls] = pages.cut(keys.filter((key) => `${key.name} ${holderOf(key)}`.toLowerCase().includes(word)));
		const none = keys.length
			? empty("Nothing matches", "The filter looks at names and members.")
			: empty("No keys yet", "A key lets a program act as its member.");
		filter.hidden = keys.length < 8 && !word;
		show(list, page.length ? h("ul", "rows", page.map(row)) : none, controls);
	}

	async function make() {
		/** @type {Key} */
		const key = await act("POST", path, {
			name: name.value.trim(),
			scopes: ["read", ...[run, manage].filter((box) => box.checked).map((box) => box.name)],
			lifetime: Number(lifetime.value) * 86_400,
			member: holder?.value,
		});
		const note = tokenNote(key, () => show(fresh));
		fresh.replaceChildren(note);
		note.focus();
		keys.unshift({ ...key, token: undefined });
		fields.reset();
		refilter();
	}

	function refilter() {
		pages.rewind();
		draw();
	}

	const fields = form(
		"stack",
		make,
		h("div", "fields few", field("Name", name), holder && field("For", holder), field("Lifetime", lifetime)),
		h(
			"div",
			"stack tight",
			checkbox(
				input("read", { type: "checkbox", checked: true, disabled: true }),
				"read",
				"Lists and describes. Every key has it.",
			),
			checkbox(run, "run", "Makes, enters and removes its member’s sandboxes."),
			checkbox(manage, "manage", "Makes keys, and changes what its member’s role may."),
		),
		h("div", "actions", submit("Make key", "primary")),
	);
	filter.oninput = refilter;
	draw();
	return [
		card("New key", "", h("div", "body", fields)),
		fresh,
		card(atLeast("admin") ? "Everybody’s keys" : "Your keys", filter, list),
	];
}
