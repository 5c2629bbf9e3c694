// The gate's decisions about a sandbox, and the answers to them.

import { act, get, orgPath, repeat, sandboxPath, stream, throttled } from "./api.js";
import { h, show } from "./dom.js";
import { clock, count, size } from "./format.js";
import { atLeast, viewer } from "./viewer.js";
import { badge, button, card, confirmed, empty, failure, input, table, toast } from "./widgets.js";

const [maxEvents, maxBlocked, pageSize] = [10_000, 50, 100];

/** Returns the rule that would allow what was refused, if one would. @param {Decision} e */
function wanted(e) {
	const word = e.allowed ? undefined : /^(?:in the organisation's policy, )?--allow (.+)$/s.exec(e.remedy ?? "")?.[1];
	return word?.startsWith("'") ? word.slice(1, -1).replaceAll("'\\''", "'") : word;
}

/** @param {Decision} e */
function target(e) {
	const port = e.port && e.port !== 443 ? `:${e.port}` : "";
	return `${e.method ? `${e.method} ` : ""}${e.host}${port}${e.kind === "push" ? " " : ""}${e.path ?? ""}` || e.rule;
}

/** @param {Decision} e @returns {[word: string, tone: string]} */
function verdict(e) {
	if (e.kind === "ask") return ["asked", "warn"];
	if (e.kind === "listen") return ["listens", ""];
	if (!e.allowed) return ["blocked", "bad"];
	return e.reason ? ["failed", "warn"] : ["allowed", "good"];
}

/** @param {Decision} e */
function eventRow(e) {
	const reply = e.status && `${e.status} · ${size(e.sent ?? 0)} sent · ${size(e.received ?? 0)} received`;
	const remedy = !wanted(e) && e.remedy && ` (${e.remedy})`;
	const cells = [
		h("td", "muted time", clock(e.time)),
		h("td", "", badge(...verdict(e))),
		h("td", "what", h("code", "", target(e))),
		h("td", "muted kind", e.kind),
	];
	return h("tr", "", cells, h("td", "muted detail", e.reason || reply || `rule: ${e.rule}`, remedy));
}

/** @param {Sandbox} sandbox @param {AbortSignal} signal @returns {View<Sandbox>} */
export function networkTab(sandbox, signal) {
	const path = sandboxPath(sandbox.name);
	const [trouble, asks, history] = [h("div"), h("div"), h("div")];
	const filter = input("filter", { type: "search", placeholder: "Filter", "aria-label": "Filter the connections" });
	/** @type {Decision[]} */
	let events = [];
	/** In the order of their first refusal, so that a repeated one moves no button. @type {Map<string, {last: Decision, times: number}>} */
	const blocked = new Map();
	/** @type {Set<string>} */
	const allowed = new Set();
	let shown = pageSize;
	/** Whether the viewer's organisation keeps its members to the hosts that it lists. */
	let listed = false;

	/** @param {string} rule @param {boolean} always */
	async function allow(rule, always) {
		const everywhere = always && !sandbox.project;
		const why = ["This sandbox has no project, so ", h("code", "", rule), " goes into your settings, for every sandbox."];
		if (everywhere && !(await confirmed("Allow it everywhere?", h("p", "", why), "Allow everywhere"))) return;
		await act("POST", `${path}/allow`, { rule, always: always && !everywhere });
		if (everywhere) await act("PATCH", "/dashboard/settings", { add: { allow: rule } });
		allowed.add(rule);
		toast(`${rule} is allowed for ${everywhere ? "every sandbox" : always ? "this project’s sandboxes" : "this sandbox"}.`);
		draw();
	}

	/** @param {string} rule */
	function blockedRow(rule) {
		const waits = sandbox.questions?.includes(rule);
		const seen = blocked.get(rule);
		const story = seen?.times
			? `Blocked ${seen.times === 1 ? "once" : `${seen.times} times`}, last at ${clock(seen.last.time)}`
			: "It asked for this";
		const answers = [
			listed &&
				h("span", "muted small", atLeast("owner") ? "Allow it in the organisation’s policy" : "Only an owner can allow it"),
			!listed &&
				(sandbox.lasting || sandbox.state !== "stopped") &&
				button("Allow for this sandbox", () => allow(rule, false), { class: "primary" }),
			atLeast("operator") && button("Always allow", () => allow(rule, true)),
			waits && button("Decline", () => act("POST", `${path}/decline`, { rule }), { class: "quiet" }),
		];
		return h(
			"li",
			{ class: "row", "data-key": rule },
			h(
				"div",
				"grow",
				h("code", "", rule),
				h("p", waits ? "small why" : "small muted", waits ? "It is waiting for your answer" : story),
			),
			h("div", "actions", allowed.has(rule) && !waits ? badge("allowed now", "good") : answers),
		);
	}

	function more() {
		shown += 5 * pageSize;
		draw();
	}

	function draw() {
		const rules = [...new Set([...blocked.keys(), ...(sandbox.questions ?? [])])];
		show(
			asks,
			rules.length > 0 &&
				card(
					"Blocked",
					h("span", "muted small", "A host that you allow can be sent whatever the sandbox can read."),
					h("ul", "rows", rules.map(blockedRow)),
				),
		);
		const word = filter.value.toLowerCase();
		const found = word ? events.filter((e) => `${target(e)} ${e.kind} ${verdict(e)[0]}`.toLowerCase().includes(word)) : events;
		const none = events.length
			? empty("Nothing matches", "Try a host, a path, “allowed” or “blocked”.")
			: empty(
					"No connections yet",
					"Each one shows here as it happens. Single requests show for hosts with a secret or a request rule, and for all with --inspect.",
				);
		show(
			history,
			found.length
				? table("Connections", ["Time", "Verdict", "To", "Kind", "Detail"], found.slice(-shown).reverse().map(eventRow))
				: none,
			found.length > shown && h("div", "body", button("Show older", more)),
			events.length === maxEvents &&
				h("p", "body muted", `These are the last ${count(maxEvents, "event")}. hutch events has the rest.`),
		);
	}

	const redraw = throttled(draw);

	let learning = false;
	async function learnRules() {
		if (learning || (!sandbox.lasting && sandbox.state === "stopped")) return;
		learning = true;
		/** @type {{settings: {key: string, value: string}[] | null}} */
		const { settings } = await get(`${path}/explain`, signal).catch(() => ({ settings: [] }));
		learning = false;
		allowed.clear();
		for (const { key, value } of settings ?? []) if (key === "allow") allowed.add(value);
		redraw();
	}

	/** @param {Decision[]} fresh */
	function take(fresh) {
		for (const e of fresh) {
			const rule = wanted(e);
			if (!rule) continue;
			if (allowed.has(rule)) learnRules(); // it may have been taken back
			blocked.set(rule, { last: e, times: (blocked.get(rule)?.times ?? 0) + (e.kind === "ask" ? 0 : 1) });
			if (blocked.size > maxBlocked) blocked.delete([...blocked.keys()][0]);
		}
		events = events.concat(fresh).slice(-maxEvents);
		show(trouble);
		redraw();
	}

	/** @param {AbortSignal} round */
	async function follow(round) {
		if (viewer.member) listed = ((await get(orgPath(viewer.member.org), round)).policy?.net ?? "open") !== "open";
		await learnRules();
		let begun = false;
		await stream(
			`/v1/events?follow=true&sandbox=${encodeURIComponent(sandbox.name)}`,
			round,
			(/** @type {Decision[]} */ fresh) => {
				if (!begun) {
					events = [];
					blocked.clear();
				}
				begun = true;
				take(fresh);
			},
		);
	}

	filter.oninput = draw;
	repeat(signal, 2000, follow, (error) => show(trouble, failure(error)));
	return {
		node: h("div", "stack network", trouble, asks, card("Connections", filter, history)),
		update(s) {
			const differs = `${s.state} ${s.questions}` !== `${sandbox.state} ${sandbox.questions}`;
			sandbox = s;
			if (differs) redraw();
		},
	};
}
