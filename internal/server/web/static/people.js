// An organisation's members, as all its tabs name and choose them.

import { everything, orgPath } from "./api.js";
import { select } from "./widgets.js";

/** @param {Member} m */
export const labelOf = (m) => m.email || `${m.name} #${m.id}`.trim();

/** @param {string} org @param {string} id */
export const memberPath = (org, id) => `${orgPath(org)}/members/${encodeURIComponent(id)}`;

/** @param {Member} m */
export const isActive = (m) => m.state === "active";

/** Returns them all by id, in the order of their labels: the server's order is no use to a person. @param {string} org @param {AbortSignal} signal */
export async function people(org, signal) {
	/** @type {Member[]} */
	const all = await everything(`${orgPath(org)}/members`, signal);
	const { compare } = new Intl.Collator();
	return new Map(all.sort((a, b) => compare(labelOf(a), labelOf(b))).map((m) => [m.id, m]));
}

/** @param {Map<string, Member>} all @param {string} id */
export function nameIn(all, id) {
	const m = all.get(id);
	return m ? labelOf(m) : `#${id}`;
}

/** Starts with nobody chosen. @param {string} name @param {Member[]} members @param {[value: string, label: string][]} more */
export const chooser = (name, members, ...more) =>
	select(name, [["", "Choose…"], ...more, ...members.map((m) => [m.id, labelOf(m)])], "", { required: true });
