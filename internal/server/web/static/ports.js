// Previews of a sandbox's ports.

import { act, repeat, sandboxPath, stream } from "./api.js";
import { h, show } from "./dom.js";
import { button, card, form, input, submit } from "./widgets.js";

const maxPorts = 24;

/** @param {Sandbox} sandbox @param {AbortSignal} signal @returns {View<Sandbox>} */
export function portsCard(sandbox, signal) {
	/** @type {Set<number>} */
	const ports = new Set();
	const known = h("div", "actions");
	const other = input("port", { type: "number", min: 1, max: 65535, required: true, placeholder: "Port", "aria-label": "Port" });

	/** @param {number} port */
	async function preview(port) {
		const url = new URL((await act("POST", `${sandboxPath(sandbox.name)}/previews`, { port })).url);
		if (/^https?:$/.test(url.protocol)) open(url, "_blank", "noopener");
	}

	/** @param {number[]} more */
	function learn(more) {
		for (const port of more) if (ports.size < maxPorts) ports.add(port);
		show(
			known,
			[...ports].map((port) => button(`Port ${port} ↗`, () => preview(port))),
		);
	}

	/** @param {Decision[]} events */
	const listen = (events) => learn(events.filter((e) => e.kind === "listen").map((e) => e.port));
	const path = `/v1/events?follow=true&sandbox=${encodeURIComponent(sandbox.name)}`;
	// Without them, a port can still be typed.
	if (sandbox.lasting)
		repeat(
			signal,
			5000,
			(round) => stream(path, round, listen),
			() => {},
		);
	const typed = form("actions", () => preview(other.valueAsNumber), other, submit("Open preview"));
	const about = h("p", "muted", "See a server that listens inside, in a new tab. That wakes the sandbox.");
	return {
		node: card("Previews", "", h("div", "body", about, h("div", "actions", known, typed))),
		update: (s) => learn(s.ports?.map((p) => p.inside) ?? []),
	};
}
