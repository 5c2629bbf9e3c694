// The page of one sandbox: its state, and its tabs.

import { activityTab } from "./activity.js";
import { act, hasReason, sandboxPath } from "./api.js";
import { changesTab } from "./changes.js";
import { codeTab } from "./code.js";
import { h, prose, show } from "./dom.js";
import { place } from "./format.js";
import { networkTab } from "./network.js";
import { badge, button, confirmed, empty, stateOf } from "./widgets.js";

const tabs = [
	{ id: "", label: "Activity", open: activityTab },
	{ id: "network", label: "Network", open: networkTab },
	{ id: "changes", label: "Changes", open: changesTab },
	{ id: "code", label: "Code", open: codeTab },
];

/** @param {string} name @param {string} tab */
export const linkTo = (name, tab) => `#/sandbox/${encodeURIComponent(name)}/${tab}`;

/** @param {string} name */
async function remove(name) {
	if (!(await confirmed(`Delete ${name}?`, "Its own files, logs and secrets go with it.", "Delete", "danger"))) return;
	try {
		await act("DELETE", sandboxPath(name));
		location.hash = "#/";
	} catch (error) {
		if (!hasReason(error, "unmerged")) throw error;
		location.hash = linkTo(name, "changes");
		throw new Error("It has work that is not merged. Merge or discard that first.");
	}
}

/** @param {Sandbox} s */
function controls(s) {
	const verb = (/** @type {string} */ label, /** @type {string} */ path) =>
		// Sleep and Wake are one button, which keeps the focus.
		button(label, () => act("POST", `${sandboxPath(s.name)}/${path}`), { "data-key": path === "stop" ? path : "wake" });
	return [
		s.lasting && (s.state === "running" ? verb("Sleep", "sleep") : verb(s.state === "asleep" ? "Wake" : "Start", "wake")),
		s.state !== "stopped" && verb("Stop", "stop"),
		s.lasting && button("Delete", () => remove(s.name), { class: "quiet" }),
	];
}

/** @param {string} name @param {string | undefined} tabID @param {AbortSignal} signal @returns {View<Sandbox[]>} */
export function sandboxPage(name, tabID, signal) {
	const tab = tabs.find(({ id }) => id === tabID) ?? tabs[0];
	const head = h("div", "head");
	const nav = h("nav", { class: "tabs", "aria-label": "Parts of the sandbox" });
	const body = h("div");
	/** @type {View<Sandbox> | undefined} */
	let view;

	/** @param {Sandbox[]} all */
	function update(all) {
		const s = all.find((other) => other.name === name);
		const about = s && [place(s), s.backend, s.reason].filter(Boolean).join(" · ");
		const title = h("div", "title", h("h1", "", name), s ? stateOf(s) : badge("gone"));
		show(
			head,
			h("div", "grow", title, h("p", { class: "muted", title: s?.project }, prose(about))),
			s && h("div", "actions", controls(s)),
		);
		const questions = s?.questions?.length ?? 0;
		const needs = [(s?.needs ?? 0) - questions, questions];
		const links = tabs.map(({ id, label }, i) =>
			h(
				"a",
				{ href: linkTo(name, id), "aria-current": id === tab.id && "page" },
				label,
				needs[i] > 0 && badge(`${needs[i]}`, "warn count"),
			),
		);
		show(nav, links);
		nav.hidden = !s;
		if (s && !view) {
			view = tab.open(s, signal);
			body.replaceChildren(view.node);
		}
		if (s) view?.update?.(s);
		else if (!view)
			show(
				body,
				h(
					"div",
					"card",
					empty("There is no such sandbox", ["It has ended or was deleted. ", h("a", { href: "#/" }, "See the others.")]),
				),
			);
	}

	return { node: h("div", "stack", head, nav, body), update };
}
