// The model gateway: an organisation's providers, whose keys go in and never come out, and its members' virtual keys.

import { act, get, orgPath } from "./api.js";
import { h, show } from "./dom.js";
import { day } from "./format.js";
import { chooser, isActive, memberPath, people } from "./people.js";
import { usageCard } from "./usage.js";
import { atLeast, viewer } from "./viewer.js";
import { button, card, confirmed, field, input, prompted, toast } from "./widgets.js";

const styles = { anthropic: "Anthropic", openai: "OpenAI", gemini: "Gemini" };

/** @param {Org} org @param {AbortSignal} signal */
async function providersCard(org, signal) {
	const path = `${orgPath(org.id)}/providers`;
	const list = h("div");

	/** @param {string} style @param {string} label @param {Provider | undefined} old */
	function store(style, label, old) {
		const key = input("key", { required: true, type: "password", autocomplete: "new-password", maxlength: 4096 });
		const url = input("url", { value: old?.url, maxlength: 500, placeholder: "The provider’s own" });
		const body = [
			field("Key", key),
			field("Base URL", url),
			h("p", "muted small", "The key is sent only there, and cannot be read back."),
		];
		return prompted(`The key for ${label}`, body, "Store", () =>
			act("PUT", `${path}/${style}`, { key: key.value, url: url.value.trim() }).then(load),
		);
	}

	/** @param {string} style @param {string} label */
	async function remove(style, label) {
		if (
			!(await confirmed(
				`Remove the key for ${label}?`,
				"No member’s virtual key works for its models afterwards.",
				"Remove",
				"danger",
			))
		)
			return;
		await act("DELETE", `${path}/${style}`);
		await load();
	}

	/** @param {string} style @param {string} label @param {Provider | undefined} p */
	function row(style, label, p) {
		const verb = p ? "Replace" : "Add";
		const controls = [
			button(`${verb} key`, () => store(style, label, p), { "data-key": "store", "aria-label": `${verb} the key for ${label}` }),
			p && button("Remove", () => remove(style, label), { class: "quiet", "aria-label": `Remove the key for ${label}` }),
		];
		return h(
			"li",
			{ class: "row", "data-key": style },
			h("div", "grow", h("strong", "", label), h("p", "muted small", p ? `${p.url} · stored ${day(p.updated)}` : "No key")),
			atLeast("admin") && h("div", "actions", controls),
		);
	}

	async function load() {
		/** @type {Provider[]} */
		const all = await get(path, signal);
		const rows = Object.entries(styles).map(([style, label]) =>
			row(
				style,
				label,
				all.find((p) => p.style === style),
			),
		);
		show(list, h("ul", "rows", rows));
	}

	await load();
	return card("Providers", h("span", "muted small", "Their keys stay on the server."), list);
}

/** @param {Org} org @param {Map<string, Member>} members */
function revokeVirtualKeys(org, members) {
	const holder = atLeast("admin")
		? chooser(
				"member",
				[...members.values()].filter((m) => isActive(m) && atLeast(m.role)),
			)
		: undefined;
	const effect = "A running agent that holds one is refused from now on. Commands that start later get new ones.";
	return prompted(
		holder ? "Revoke a member’s virtual keys?" : "Revoke your virtual keys?",
		[holder && field("Member", holder), h("p", "", effect)],
		"Revoke",
		async () => {
			await act("DELETE", `${memberPath(org.id, holder?.value ?? viewer.member?.id ?? "")}/virtual-keys`);
			toast("The virtual keys are revoked.");
		},
		"danger",
	);
}

/** @param {Org} org @param {AbortSignal} signal */
export async function modelsTab(org, signal) {
	const members = atLeast("admin") ? await people(org.id, signal) : new Map();
	const about = h("p", "muted", "Each sandbox has its own, which is worth nothing at the provider.");
	return [
		await Promise.all([providersCard(org, signal), usageCard(org, members, signal)]),
		h(
			"div",
			"card row",
			h("div", "grow", h("h2", "", "Virtual keys"), about),
			button("Revoke", () => revokeVirtualKeys(org, members)),
		),
	];
}
