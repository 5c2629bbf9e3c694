// The page of all sandboxes.

import { act, sandboxPath } from "./api.js";
import { chart } from "./chart.js";
import { h, prose, show } from "./dom.js";
import { count, percent, place, size, span } from "./format.js";
import { linkTo } from "./sandbox.js";
import { viewer } from "./viewer.js";
import { button, empty, input, stateOf } from "./widgets.js";

const maxRows = 200;

/** @param {Sandbox} s */
const rank = (s) => (s.needs_you ? 0 : ["running", "asleep", "stopped"].indexOf(s.state) + 1);

/** @param {Sandbox} s */
function note(s) {
	if (s.questions?.length) return `asks to reach ${s.questions.join(", ")}`;
	return s.needs_you ? `${count(s.needs, "command waits", "commands wait")} for an answer` : s.reason;
}

/** @param {Sandbox} s */
function row(s) {
	const pulse = s.state === "running" ? (s.pulse ?? []) : [];
	const now = pulse.at(-1);
	const tab = s.questions?.length ? "network" : !s.lasting && s.state === "stopped" ? "changes" : "";
	const about = h("span", "muted", [place(s), s.backend, !s.lasting && "one run"].filter(Boolean).join(" · "));
	return h(
		"li",
		{ "data-key": s.name },
		h(
			"a",
			{ href: linkTo(s.name, tab), class: `sandbox ${s.needs_you ? "needs" : s.state}` },
			h("span", "about", h("strong", "", s.name), about, note(s) && h("span", s.needs_you ? "why" : "muted", prose(note(s)))),
			chart(
				pulse.map((p) => p.cpu),
				20,
				0.25,
				"Its CPU of late",
			),
			h("span", "use muted", now ? `${percent(now.cpu)} · ${size(now.rss)}` : `for ${span(Date.now() - Date.parse(s.changed))}`),
			stateOf(s),
		),
	);
}

async function create() {
	location.hash = linkTo((await act("POST", "/v1/sandboxes", {})).name, "code");
}

/** The server makes a member's sandbox of this name at its first use. */
const personal = "personal";

async function openPersonal() {
	await act("POST", `${sandboxPath(personal)}/wake`);
	location.hash = linkTo(personal, "code");
}

const personalOffer = () =>
	h(
		"div",
		{ class: "card row", "data-key": personal },
		h(
			"div",
			"grow",
			h("h2", "", "Your personal sandbox"),
			h("p", "muted", "It keeps its files, and sleeps when you do not use it."),
		),
		button("Open it", openPersonal, { class: "primary" }),
	);

/** @returns {View<Sandbox[]>} */
export function listPage() {
	const summary = h("p", "muted");
	const [offer, body] = [h("div"), h("div")];
	const filter = input("filter", {
		type: "search",
		placeholder: "Filter",
		"aria-label": "Filter by name or project",
		hidden: true,
	});
	/** @type {Sandbox[]} */
	let all = [];

	function draw() {
		const counts = ["running", "asleep", "stopped"].map((state) => [all.filter((s) => s.state === state).length, state]);
		show(
			summary,
			counts
				.filter(([n]) => n)
				.map((pair) => pair.join(" "))
				.join(" · "),
		);
		filter.hidden = all.length < 8 && !filter.value;
		const found = all.filter((s) => `${s.name} ${s.project}`.toLowerCase().includes(filter.value.toLowerCase()));
		const rows = found
			.toSorted((a, b) => rank(a) - rank(b))
			.slice(0, maxRows)
			.map(row);
		const none = all.length
			? empty("Nothing matches", "The filter looks at names and projects.")
			: empty(
					"No sandboxes yet",
					"Start an agent in a project’s folder, and it shows up here. Or make an empty sandbox to try some code.",
					"hutch run claude",
				);
		show(offer, viewer.member && !all.some((s) => s.name === personal) && personalOffer());
		show(
			body,
			rows.length ? h("ul", "card rows", rows) : (all.length > 0 || !viewer.member) && h("div", "card", none),
			found.length > maxRows && h("p", "muted more", `${found.length - maxRows} more: use the filter.`),
		);
	}

	filter.oninput = draw;
	const head = h(
		"div",
		"head",
		h("div", "grow", h("h1", "", "Sandboxes"), summary),
		h("div", "actions", filter, button("New sandbox", create, { class: !viewer.member && "primary" })),
	);
	return {
		node: h("div", "stack", head, offer, body),
		update(latest) {
			all = latest;
			draw();
		},
	};
}
