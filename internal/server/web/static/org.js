// The page of one organisation: the tabs that the viewer's role can use.

import { get, orgPath } from "./api.js";
import { auditTab } from "./audit.js";
import { h, show } from "./dom.js";
import { keysTab } from "./keys.js";
import { membersTab } from "./members.js";
import { modelsTab } from "./models.js";
import { offboardingTab } from "./offboarding.js";
import { labelOf } from "./people.js";
import { policyTab } from "./policy.js";
import { atLeast, viewer } from "./viewer.js";
import { failure } from "./widgets.js";

/** @type {{id: string, label: string, least: Role, open(org: Org, signal: AbortSignal): Promise<Child>}[]} */
const tabs = [
	{ id: "", label: "Members", least: "member", open: membersTab },
	{ id: "policy", label: "Policy", least: "member", open: policyTab },
	{ id: "keys", label: "Keys", least: "member", open: keysTab },
	{ id: "models", label: "Models", least: "member", open: modelsTab },
	{ id: "audit", label: "Audit", least: "admin", open: auditTab },
	{ id: "offboarding", label: "Offboarding", least: "admin", open: offboardingTab },
];

/** @param {string} org */
export const orgLink = (org, tab = "") => `#/org/${encodeURIComponent(org)}/${tab}`;

/** @param {string} name @param {string | undefined} tabID @param {AbortSignal} signal @returns {View<Sandbox[]>} */
export function orgPage(name, tabID, signal) {
	const offered = tabs.filter(({ least }) => atLeast(least));
	const tab = offered.find(({ id }) => id === tabID) ?? offered[0];
	const links = offered.map(({ id, label }) =>
		h("a", { href: orgLink(name, id), "aria-current": id === tab.id && "page" }, label),
	);
	const me = viewer.member;
	const role = me?.role === "member" ? "a member" : `an ${me?.role}`;
	const about = me ? me.org === name && `You are ${labelOf(me)}, ${role}.` : "As the operator, you have every role here.";
	const body = h("div", "stack");
	get(orgPath(name), signal)
		.then((org) => tab.open(org, signal))
		.then(
			(content) => show(body, content),
			(error) => show(body, failure(error)),
		);
	return {
		node: h(
			"div",
			"stack",
			h("div", "head", h("div", "grow", h("h1", "", name), h("p", "muted", about))),
			h("nav", { class: "tabs many", "aria-label": "Parts of the organisation" }, links),
			body,
		),
	};
}
