// The vault: values go in, and only names come out.

import { act, get } from "./api.js";
import { h, show } from "./dom.js";
import { button, card, confirmed, failure, field, form, input, submit, toast } from "./widgets.js";

export function secretsCard() {
	const list = h("div");
	const name = input("secret", { required: true, placeholder: "API_TOKEN", maxlength: 200 });
	const value = input("value", { required: true, type: "password", autocomplete: "new-password", maxlength: false });
	const hosts = input("hosts", { placeholder: "api.example.com" });
	const scope = input("scope", { placeholder: "user", title: "user, project:DIR, sandbox:NAME or shared:NAME" });

	/** @param {string} secret @param {string} within */
	const pathOf = (secret, within) => `/v1/secrets/${encodeURIComponent(secret)}?scope=${encodeURIComponent(within)}`;

	/** @param {Secret} s */
	async function remove(s) {
		if (!(await confirmed(`Remove ${s.name}?`, "Its stand-ins stop working at once.", "Remove", "danger"))) return;
		await act("DELETE", pathOf(s.name, s.scope));
		await load();
	}

	/** @param {Secret} s */
	function row(s) {
		const reach = s.file
			? `the file ${s.file}`
			: s.hosts?.length
				? `only for ${s.hosts.join(", ")}`
				: "for the hosts that a policy names";
		const about = h("div", "grow", h("code", "", s.name), h("p", "muted small", `${s.scope} · ${reach}`));
		return h(
			"li",
			{ class: "row", "data-key": `${s.scope} ${s.name}` },
			about,
			button("Remove", () => remove(s), { class: "quiet", "aria-label": `Remove ${s.name}` }),
		);
	}

	const load = () =>
		get("/v1/secrets").then(
			(/** @type {Secret[]} */ all) => show(list, all.length > 0 && h("ul", "rows", all.map(row))),
			(error) => show(list, failure(error)),
		);

	async function store() {
		await act("PUT", pathOf(name.value.trim(), scope.value.trim() || "user"), {
			value: value.value,
			hosts: hosts.value.split(/[\s,]+/).filter(Boolean),
		});
		toast(`${name.value} is stored.`);
		fields.reset();
		await load();
	}

	const fields = form(
		"fields",
		store,
		field("Name", name),
		field("Value", value),
		field("Only for hosts", hosts),
		field("Scope", scope),
		submit("Store"),
	);
	const about = h(
		"p",
		"muted",
		"A sandbox that is given one with ",
		h("code", "", "--secret"),
		" sees only a stand-in. A value can be replaced, but never read back.",
	);
	load();
	return card("Secrets", "", h("div", "body", about, fields), list);
}
