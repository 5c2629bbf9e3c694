// The operator's page of all organisations.

import { act, get } from "./api.js";
import { h, show } from "./dom.js";
import { day } from "./format.js";
import { orgLink } from "./org.js";
import { card, empty, failure, field, form, input, submit } from "./widgets.js";

/** @param {Org} org */
const row = (org) =>
	h(
		"li",
		"",
		h(
			"a",
			{ class: "row", href: orgLink(org.id) },
			h("strong", "grow", org.id),
			h("span", "muted small", `since ${day(org.created)}`),
		),
	);

/** @returns {View<Sandbox[]>} */
export function orgsPage() {
	const list = h("div");
	const id = input("org", { required: true, maxlength: 40, placeholder: "acme" });
	const owner = input("owner", { type: "email", maxlength: 254, placeholder: "ada@example.com" });

	async function make() {
		location.hash = orgLink((await act("POST", "/v1/orgs", { id: id.value.trim(), owner: owner.value })).id);
	}

	const none = empty(
		"No organisations yet",
		"In one, each person signs in and has sandboxes of their own, under a policy that its owners set.",
	);
	get("/v1/orgs").then(
		(/** @type {Org[]} */ all) => show(list, all.length ? h("ul", "card rows", all.map(row)) : h("div", "card", none)),
		(error) => show(list, failure(error)),
	);
	const about = h("p", "muted", "As the operator, you have every role in each.");
	const fields = form("fields few", make, field("Name", id), field("First owner’s email", owner), submit("Make", "primary"));
	return {
		node: h(
			"div",
			"stack",
			h("div", "head", h("div", "grow", h("h1", "", "Organisations"), about)),
			list,
			card("New organisation", "", h("div", "body", fields)),
		),
	};
}
