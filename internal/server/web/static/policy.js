// What holds for all of an organisation's members: its policy, and the default quota.

import { act, orgPath } from "./api.js";
import { h } from "./dom.js";
import { quotaFields, quotaText } from "./quota.js";
import { atLeast } from "./viewer.js";
import { card, checkbox, field, form, input, select, submit, toast } from "./widgets.js";

const networks = [
	["", "As the server has it"],
	["off", "off: no network"],
	["list", "list: only the allowed hosts"],
	["ask", "ask: as list, with questions"],
	["open", "open: any public host"],
];
const limits = { cpus: "CPUs", memory: "Memory", disk: "Disk", pids: "Threads" };

/** The API takes a rule alone as well as a list. @param {OrgPolicy[string]} value */
const lines = (value) => [value ?? []].flat().join("\n");

/** @param {OrgPolicy} policy @param {(policy: OrgPolicy) => Promise<void>} save */
function policyForm(policy, save) {
	const text = (/** @type {string} */ key) => input(key, { value: lines(policy[key]) });
	const rules = (/** @type {string} */ key, /** @type {string} */ placeholder) =>
		h("textarea", { name: key, rows: 4, spellcheck: "false", autocapitalize: "off", placeholder }, lines(policy[key]));
	const flag = (/** @type {string} */ key) => input(key, { type: "checkbox", checked: lines(policy[key]) === "true" });
	const [net, backend] = [select("net", networks, lines(policy.net)), text("backend")];
	const [allow, deny] = [rules("allow", "docs.example.com"), rules("deny", "*.example.net")];
	const [noPresets, inspect] = [flag("no-presets"), flag("inspect")];
	const most = Object.keys(limits).map(text);

	function read() {
		// A key that this form has no field for is kept.
		const next = { ...policy };
		for (const { name, value } of [net, backend, ...most]) next[name] = value.trim() || undefined;
		for (const { name, checked } of [noPresets, inspect]) next[name] = checked || undefined;
		for (const { name, value } of [allow, deny]) next[name] = value.trim() ? value.trim().split(/\s*\n\s*/) : undefined;
		return next;
	}

	return form(
		"stack",
		() => save(read()),
		h("div", "fields halves", field("Network", net), field("Backend", backend)),
		h("div", "fields halves", field("Allow, one rule on each line", allow), field("Deny", deny)),
		h(
			"div",
			"stack tight",
			checkbox(noPresets, "No presets", "The hosts that hutch usually allows are left out."),
			checkbox(inspect, "Inspect", "The gate opens and logs every request."),
		),
		h(
			"div",
			"fields",
			Object.values(limits).map((label, i) => field(label, most[i])),
			submit("Save policy"),
		),
	);
}

/** @param {OrgPolicy} policy */
function policyText(policy) {
	const pairs = Object.entries(policy).map(([key, value]) => [h("dt", "muted", key), h("dd", "", h("pre", "", lines(value)))]);
	return pairs.length ? h("dl", "", pairs) : h("p", "", "None is set, so the server’s own holds.");
}

/** @param {Org} org */
export async function policyTab(org) {
	const [policy, quota] = [org.policy ?? {}, quotaFields(org.quota)];

	/** @param {object} change @param {string} done */
	async function save(change, done) {
		await act("PATCH", orgPath(org.id), { ...change, replace: true });
		toast(done);
	}

	const savePolicy = (/** @type {OrgPolicy} */ next) => save({ policy: next }, "The policy is saved.");
	const saveQuota = () => save({ quota: quota.read() }, "The default quota is saved.");
	const owns = atLeast("owner");
	const effect = owns ? "A change reaches those that exist, and stops one that cannot take it as it runs." : "An owner sets it.";
	return [
		card(
			"Policy",
			"",
			h(
				"div",
				"body",
				h("p", "muted", `A ceiling on every member’s sandboxes. ${effect}`),
				owns ? policyForm(policy, savePolicy) : policyText(policy),
			),
		),
		card(
			"Default quota",
			"",
			h(
				"div",
				"body",
				h("p", "muted", "What a member may use, where their own quota does not say."),
				owns
					? form("fields thirds", saveQuota, quota.fields, submit("Save quota"))
					: h("p", "", quotaText(org.quota) || "None is set, so the server’s own holds."),
			),
		),
	];
}
