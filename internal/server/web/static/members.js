// An organisation's members, with their roles and quotas.

import { act, orgPath } from "./api.js";
import { h, show } from "./dom.js";
import { offboard } from "./offboarding.js";
import { orgLink } from "./org.js";
import { pager } from "./pager.js";
import { isActive, labelOf, memberPath, people } from "./people.js";
import { quotaFields, quotaText } from "./quota.js";
import { atLeast, grantable, isViewer } from "./viewer.js";
import { badge, button, card, empty, field, form, input, prompted, select, submit, toast } from "./widgets.js";

/** @param {Role} chosen */
const roleChooser = (chosen) =>
	select(
		"role",
		grantable().map((role) => [role, role]),
		chosen,
	);

/** @param {Org} org @param {AbortSignal} signal */
export async function membersTab(org, signal) {
	const all = await people(org.id, signal);
	const list = h("div");
	const filter = input("filter", { type: "search", placeholder: "Filter", "aria-label": "Filter by email, name or role" });
	const email = input("email", { type: "email", required: true, maxlength: 254, placeholder: "ada@example.com" });
	const role = roleChooser("member");
	const pages = pager(draw);

	/** @param {Member} m */
	function edit(m) {
		const [role, quota] = [roleChooser(m.role), quotaFields(m.quota, org.quota)];
		const body = [
			field("Role", role),
			h("p", "muted small", "An admin manages members, keys and offboarding. An owner also sets the policy."),
			h("div", "fields pairs", quota.fields),
			h("p", "muted small", "An empty field means the organisation’s default."),
		];
		return prompted(labelOf(m), body, "Save", async () => {
			// Only what was edited is sent, so as not to undo another admin's change.
			const change = {
				role: role.value === m.role ? undefined : role.value,
				quota: quotaText(quota.read()) === quotaText(m.quota) ? undefined : quota.read(),
			};
			all.set(m.id, await act("PATCH", memberPath(org.id, m.id), { ...change, replace: true }));
			draw();
		});
	}

	/** @param {Member} m */
	async function remove(m) {
		if ((await offboard(m, [...all.values()])) && !isViewer(m.id)) location.hash = orgLink(org.id, "offboarding");
	}

	/** @param {Member} m */
	function row(m) {
		const [label, self] = [labelOf(m), isViewer(m.id)];
		const manages = isActive(m) && atLeast("admin") && atLeast(m.role);
		const about = [self && "you", m.email && m.name, isActive(m) && quotaText(m.quota)].filter(Boolean).join(" · ");
		const controls = [
			isActive(m) ? badge(m.role, m.role === "member" ? "" : "good") : badge(m.state, m.state === "leaving" ? "warn" : ""),
			manages && button("Edit", () => edit(m), { "aria-label": `Edit ${label}` }),
			self && button("Leave", () => remove(m), { class: "quiet wide" }),
			manages && !self && button("Offboard", () => remove(m), { class: "quiet wide", "aria-label": `Offboard ${label}` }),
		];
		return h(
			"li",
			{ class: "row", "data-key": m.id },
			h("div", "grow", h(isActive(m) ? "strong" : "span", isActive(m) ? "" : "muted", label), h("p", "muted small", about)),
			h("div", "actions", controls),
		);
	}

	function draw() {
		const word = filter.value.trim().toLowerCase();
		const found = [...all.values()].filter((m) =>
			`${labelOf(m)} ${m.name} ${isActive(m) ? m.role : m.state}`.toLowerCase().includes(word),
		);
		const [page, controls] = pages.cut(found.sort((a, b) => Number(isActive(b)) - Number(isActive(a))));
		const none = all.size
			? empty("Nothing matches", "The filter looks at emails, names and roles.")
			: empty("No members yet", "Add an owner first.");
		filter.hidden = all.size < 8 && !word;
		show(list, page.length ? h("ul", "rows", page.map(row)) : none, controls);
	}

	async function add() {
		/** @type {Member} */
		const m = await act("POST", `${orgPath(org.id)}/members`, { email: email.value, role: role.value });
		toast(all.has(m.id) || m.role !== role.value ? `${m.email} is here already, as ${m.role}.` : `${m.email} is added.`);
		// First, where it is seen whatever the length of the list.
		const others = [...all.values()].filter(({ id }) => id !== m.id);
		all.clear();
		for (const each of [m, ...others]) all.set(each.id, each);
		[email.value, filter.value] = ["", ""];
		refilter();
	}

	function refilter() {
		pages.rewind();
		draw();
	}

	filter.oninput = refilter;
	draw();
	const fields = form("fields few", add, field("Email", email), field("Role", role), submit("Add", "primary"));
	return [atLeast("admin") && card("Add a member", "", h("div", "body", fields)), card("Members", filter, list)];
}
