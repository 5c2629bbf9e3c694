// What a sandbox is doing: its resources, its processes and their logs.

import { act, get, repeat, sandboxPath, stream, throttled } from "./api.js";
import { chart } from "./chart.js";
import { h, show } from "./dom.js";
import { count, percent, plain, shellWord, size, span } from "./format.js";
import { portsCard } from "./ports.js";
import { badge, button, card, confirmed, empty, failure } from "./widgets.js";

/** How many of a log's last characters are shown. */
const maxLog = 200_000;

/** @param {Stats} s */
function gauges(s) {
	const pulse = s.pulse ?? [];
	const now = s.state === "running" ? pulse.at(-1) : undefined;
	/** @param {string} label @param {"cpu" | "rss" | "output"} key @param {(n: number) => string} words @param {number} floor @param {number} limit */
	function gauge(label, key, words, floor, limit) {
		const values = pulse.map((point) => point[key]);
		const peak = values.length ? `peak ${words(Math.max(...values))} in ${span(values.length * 1000)}` : "nothing measured";
		const value = h(
			"p",
			"",
			h("strong", "", now ? words(now[key]) : "–"),
			limit > 0 && h("span", "muted", ` of ${words(limit)}`),
		);
		return h(
			"div",
			"card gauge",
			h("h2", "", label),
			value,
			chart(values, Math.max(30, values.length), floor, `${label}: ${peak}`),
			h("p", "muted small", peak),
		);
	}
	/** @param {string} label @param {number} used @param {number} limit @param {(n: number) => string} words */
	const meter = (label, used, limit, words) => [
		h("h2", "", label),
		h("p", "small", s.state === "stopped" ? "–" : words(used), limit > 0 && h("span", "muted", ` of ${words(limit)}`)),
		h("progress", { value: limit ? used : 0, max: limit || 1, "aria-label": label }),
	];
	return [
		gauge("CPU", "cpu", percent, 0.25, s.limits.cpus),
		gauge("Memory", "rss", size, 32 << 20, s.limits.memory),
		gauge("Output", "output", (n) => `${size(n)}/s`, 256, 0),
		h("div", "card gauge meters", meter("Disk", s.disk, s.limits.disk, size), meter("Threads", s.threads, s.limits.pids, String)),
	];
}

/** @param {Process} p */
const commandOf = (p) =>
	p.label?.replace(/^code:(\w+):default$/, "the $1 that holds the Code tab’s variables") ||
	p.args?.map(shellWord).join(" ").slice(0, 300) ||
	"what a command has left running";

/** @param {Process} p */
function stateOf(p) {
	if (p.needs_you) return badge("needs you", "warn");
	if (p.state !== "exited") return badge(p.state, p.state === "running" ? "good" : "warn");
	return p.status ? badge(`status ${p.status}`, "bad") : badge("done");
}

/** Shows a log until signal, and stays at its end unless the user has scrolled up. @param {string} path @param {AbortSignal} signal */
function logView(path, signal) {
	const node = h("pre", { class: "log", tabindex: 0, role: "region", "aria-label": "Log" });
	let text = "";
	const draw = throttled(() => {
		const atEnd = node.scrollHeight - node.scrollTop - node.clientHeight < 30;
		show(node, plain(text) || h("span", "muted", "It has printed nothing."));
		if (atEnd) node.scrollTop = node.scrollHeight;
	});
	/** @param {AbortSignal} round */
	async function follow(round) {
		const decoder = new TextDecoder();
		let fresh = "";
		await stream(path, round, (/** @type {{data: string}[]} */ pieces) => {
			for (const { data } of pieces)
				fresh += decoder.decode(
					Uint8Array.from(atob(data), (c) => c.charCodeAt(0)),
					{ stream: true },
				);
			text = fresh = fresh.slice(-maxLog);
			draw();
		});
		draw();
		// It has ended, and there is no more to ask for.
		await new Promise((resolve) => round.addEventListener("abort", resolve));
	}
	repeat(signal, 2000, follow, (error) => text || show(node, failure(error)));
	return node;
}

/** @param {Sandbox} sandbox @param {AbortSignal} signal @returns {View<Sandbox>} */
export function activityTab(sandbox, signal) {
	if (!sandbox.lasting && sandbox.state === "stopped")
		return { node: h("div", "card", empty("This run has ended", "What it has left waits under Changes.")) };
	const path = sandboxPath(sandbox.name);
	const [trouble, resources, list, log] = [h("div"), h("div", "gauges"), h("div"), h("div")];
	const ports = portsCard(sandbox, signal);
	/** @type {Process[]} */
	let processes = [];
	let chosen = 0;
	let following = { key: "", stop: new AbortController() };

	/** @param {Process} p */
	async function end(p) {
		if (
			await confirmed(
				"End this process?",
				[h("code", "", commandOf(p)), h("p", "", "All that it has started ends too.")],
				"End it",
				"danger",
			)
		) {
			await act("DELETE", `${path}/processes/${p.id}`);
		}
	}

	/** @param {Process} p */
	function row(p) {
		const service = p.service && `the service ${p.service}`;
		const notes = [service, p.state === "running" && size(p.rss), p.restarts && count(p.restarts, "restart"), p.reason]
			.filter(Boolean)
			.join(" · ");
		const answer =
			p.needs_you &&
			p.detached &&
			h("p", "small why", "Answer it with ", h("code", "", `hutch attach ${shellWord(sandbox.name)} ${p.id}`));
		const choose = () => {
			chosen = p.id;
			draw();
		};
		return h(
			"li",
			{ class: "row", "data-key": p.id },
			h("div", "grow", h("code", "clip", commandOf(p)), h("p", "muted small", `#${p.id}`, notes && ` · ${notes}`), answer),
			h(
				"div",
				"actions",
				stateOf(p),
				p.detached &&
					!p.label &&
					button("Log", choose, { "aria-pressed": String(p.id === chosen), "aria-label": `Log of #${p.id}` }),
				p.state !== "exited" &&
					sandbox.lasting &&
					!service &&
					button("End", () => end(p), { class: "quiet", "aria-label": `End #${p.id}` }),
			),
		);
	}

	function draw() {
		const logged = processes.filter((p) => p.detached && !p.label);
		const shown =
			logged.find((p) => p.id === chosen) ??
			logged.find((p) => p.needs_you) ??
			logged.findLast((p) => p.state === "running") ??
			logged.at(-1);
		chosen = shown?.id ?? 0;
		const start = sandbox.lasting ? `hutch exec -d ${shellWord(sandbox.name)} npm run dev` : undefined;
		show(
			list,
			processes.length
				? h("ul", "rows", processes.map(row))
				: empty("Nothing is running", "A command that is started in the background shows here, with its log.", start),
		);
		const key = shown ? `${shown.id} ${shown.restarts} ${shown.state === "exited"}` : "";
		if (key === following.key) return;
		following.stop.abort();
		following = { key, stop: new AbortController() };
		log.replaceChildren();
		if (!shown) return;
		log.append(
			h("h3", "caption muted small", `Log of #${shown.id}`),
			logView(`${path}/logs?follow=true&id=${shown.id}`, AbortSignal.any([signal, following.stop.signal])),
		);
	}

	/** @param {AbortSignal} round */
	async function look(round) {
		const [stats, latest] = await Promise.all([get(path, round), get(`${path}/processes`, round)]);
		processes = latest;
		show(trouble);
		show(resources, gauges(stats));
		draw();
	}

	repeat(signal, 1500, look, (error) => show(trouble, failure(error)));
	return {
		node: h("div", "stack", trouble, resources, card("Processes", "", list, log), sandbox.lasting && ports.node),
		update: ports.update,
	};
}
