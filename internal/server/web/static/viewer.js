// Who is signed in. The server checks every request; this only decides what to offer.

import { get } from "./api.js";

/** @type {Role[]} */
const ranks = ["member", "admin", "owner", "operator"];

/** The operator is no member, and only they are told whether there are organisations. */
export const viewer = { known: false, member: /** @type {Member | undefined} */ (undefined), hasOrgs: false };

/** @param {Role} least */
export const atLeast = (least) => viewer.known && ranks.indexOf(viewer.member?.role ?? "operator") >= ranks.indexOf(least);

/** The roles that the viewer can give. */
export const grantable = () => ranks.filter((role) => role !== "operator" && atLeast(role));

/** @param {string} id */
export const isViewer = (id) => id === viewer.member?.id;

let asked = 0;
let answered = 0;

/** Asks the server, and reports whether the viewer or their role is new. */
export async function learnViewer() {
	const turn = ++asked;
	/** @type {{member?: Member}} */
	const { member } = await get("/v1/me");
	const hasOrgs = !member && (viewer.hasOrgs || (await get("/v1/orgs")).length > 0);
	// A slow answer must not bring back the role from before a change.
	if (turn < answered) return false;
	answered = turn;
	const differs = !viewer.known || member?.id !== viewer.member?.id || member?.role !== viewer.member?.role;
	Object.assign(viewer, { known: true, member, hasOrgs });
	return differs;
}
