// The page of what holds for every sandbox.

import { act, get, hasReason, sandboxes, sandboxPath } from "./api.js";
import { h, prose, show } from "./dom.js";
import { count, size } from "./format.js";
import { secretsCard } from "./secrets.js";
import { badge, button, card, confirmed, failure, field, form, input, submit, toast } from "./widgets.js";

const path = "/dashboard/settings";

async function stopAll() {
	if (
		!(await confirmed(
			"Stop all sandboxes?",
			"Every process in them ends. Their files and their unmerged work are kept.",
			"Stop all",
			"danger",
		))
	)
		return;
	const all = await sandboxes();
	// One that is queued to start counts as stopped, and has a reason.
	const names = all.filter((s) => s.state !== "stopped" || (s.lasting && s.reason)).map((s) => s.name);
	const ends = await Promise.allSettled(names.map((name) => act("POST", `${sandboxPath(name)}/stop`)));
	const failed = ends.flatMap((end, i) =>
		end.status === "rejected" && !hasReason(end.reason, "not-found") ? `${names[i]}: ${end.reason.message}` : [],
	);
	if (failed.length)
		throw new Error(`${count(failed.length, "sandbox", "sandboxes")} did not stop. ${failed.slice(0, 5).join("; ")}`);
	toast("Every sandbox is stopped.");
}

/** @param {Check} c */
function checkRow(c) {
	const about = h(
		"div",
		"grow",
		h("strong", "", c.name),
		h("p", "muted", c.detail),
		c.hints?.map((hint) => h("p", "why", prose(hint))),
	);
	return h("li", "row", about, badge(c.status, { ok: "good", warning: "warn" }[c.status] ?? "bad"));
}

/** @returns {View<Sandbox[]>} */
export function settingsPage() {
	const [about, trouble, runtime, checks, hosts, services, awake] = [
		h("p", "muted"),
		h("div"),
		h("div", "body"),
		h("div"),
		h("div", "actions"),
		h("div"),
		h("p", "muted"),
	];
	const resources = { cpus: input("cpus"), memory: input("memory"), disk: input("disk"), pids: input("pids") };
	const host = input("host", {
		required: true,
		class: "grow",
		placeholder: "docs.example.com, or *.example.com",
		"aria-label": "A host to allow",
	});
	/** @type {Record<string, string>} */
	let saved = {};

	/** @param {object} change */
	async function save(change) {
		draw(await act("PATCH", path, change));
		toast("Saved. A sandbox gets it at its next start.");
	}

	/** @param {string} name @param {Settings} s */
	function serviceRow(name, s) {
		const on = s.services.includes(name);
		const defined = s.defined.includes(name);
		const toggle = button("", () => save({ [on ? "remove" : "add"]: { service: name } }), {
			class: "toggle",
			role: "switch",
			"aria-checked": String(on),
			"aria-label": name,
		});
		const text = defined ? "Defined in the file, so it always starts" : "Starts beside each sandbox, which alone can reach it";
		return h(
			"li",
			{ class: "row", "data-key": name },
			h("div", "grow", h("code", "", name), h("p", "muted small", text)),
			defined ? badge("on", "good") : toggle,
		);
	}

	/** @param {Settings} s */
	function draw(s) {
		show(trouble);
		show(about, "Kept in ", h("code", "", s.file), ". A project’s own file and a sandbox’s flags go over it.");
		const found = s.runtime
			? [badge("found", "good"), h("span", "", "Sandboxes run on ", h("strong", "", s.runtime), ".")]
			: badge("none found", "bad");
		show(runtime, h("div", "actions", found), s.notice && h("p", "why", s.notice));
		for (const [key, control] of Object.entries(resources)) {
			const usual = s.defaults[/** @type {keyof Limits} */ (key)];
			control.placeholder = key === "memory" || key === "disk" ? size(usual).replace(" ", "") : String(usual);
			if (saved[key] !== s.resources[key]) control.value = s.resources[key];
		}
		saved = s.resources;
		const chip = (/** @type {string} */ rule) =>
			h(
				"span",
				{ class: "chip", "data-key": rule },
				h("code", "", rule),
				button("×", () => save({ remove: { allow: rule } }), { class: "quiet", "aria-label": `Remove ${rule}` }),
			);
		show(hosts, s.allow.map(chip));
		show(
			services,
			h(
				"ul",
				"rows",
				[...new Set([...s.known, ...s.defined])].map((name) => serviceRow(name, s)),
			),
		);
	}

	const load = () => get(path).then(draw, (error) => show(trouble, failure(error)));

	async function checkAgain() {
		show(checks, h("ul", "rows", (await get("/v1/doctor")).map(checkRow)));
		await load();
	}

	function saveResources() {
		const values = Object.entries(resources).map(([key, control]) => [key, control.value.trim()]);
		return save({ set: Object.fromEntries(values.filter(([key, value]) => value !== saved[key])) });
	}

	async function addHost() {
		await save({ add: { allow: host.value.trim() } });
		host.value = "";
	}

	const { cpus, memory, disk, pids } = resources;
	const limits = form(
		"fields",
		saveResources,
		field("CPUs", cpus),
		field("Memory", memory),
		field("Disk", disk),
		field("Threads", pids),
		submit("Save"),
	);
	load();
	return {
		node: h(
			"div",
			"stack",
			h("div", "head", h("div", "grow", h("h1", "", "Settings"), about)),
			trouble,
			h(
				"div",
				"card row",
				h("div", "grow", h("h2", "", "Stop everything"), awake),
				button("Stop all", stopAll, { class: "danger" }),
			),
			card("Runtime", button("Check again", checkAgain), runtime, checks),
			card(
				"Resources",
				"",
				h(
					"div",
					"body",
					h("p", "muted", "The most that one sandbox may take. An empty field means this machine’s default."),
					limits,
				),
			),
			card(
				"Allowed hosts",
				"",
				h(
					"div",
					"body",
					h("p", "muted", "Every sandbox may reach these, beside the presets."),
					hosts,
					form("actions", addHost, host, submit("Allow")),
				),
			),
			card("Services", "", services),
			secretsCard(),
			h("p", "muted small", "To share this server with a team, ", h("a", { href: "#/orgs" }, "make an organisation"), "."),
		),
		update(all) {
			const n = all.filter((s) => s.state !== "stopped").length;
			show(awake, n ? `${count(n, "sandbox is", "sandboxes are")} running or asleep. No file is lost.` : "Nothing is running.");
		},
	};
}
