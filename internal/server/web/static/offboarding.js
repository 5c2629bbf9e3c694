// Offboarding: asking for it, its progress, and what can be done with a leaver's backup.

import { act, get, orgPath, repeat } from "./api.js";
import { h, prose, show } from "./dom.js";
import { count, day } from "./format.js";
import { pager } from "./pager.js";
import { chooser, isActive, labelOf, memberPath, nameIn, people } from "./people.js";
import { atLeast, isViewer } from "./viewer.js";
import { badge, button, card, empty, failure, field, prompted } from "./widgets.js";

const order = ["freeze", "backup", "forget", "hand-over", "done", "purge", "purged"];

/** No id is this short. */
const nobody = "none";

/** Asks, and reports whether it has begun. @param {Member} leaver @param {Member[]} members */
export function offboard(leaver, members) {
	const self = isViewer(leaver.id);
	const their = self ? "Your" : "Their";
	const heirs = members.filter((m) => isActive(m) && m.id !== leaver.id);
	const successor = atLeast("admin") ? chooser("successor", heirs, [nobody, "Nobody: only keep a backup"]) : undefined;
	const heir = () => heirs.find(({ id }) => id === successor?.value);
	const outcome = h("li");

	function foretell() {
		const chosen = heir();
		if (successor?.value === "") show(outcome, "The successor gets a copy of each sandbox.");
		else if (chosen) show(outcome, h("strong", "", labelOf(chosen)), " gets a copy of each sandbox, and can read its files.");
		else show(outcome, "Nobody gets the sandboxes now. An admin can restore the backup later.");
	}

	successor?.addEventListener("change", foretell);
	foretell();
	const effects = [
		`${their} sign-ins, keys and preview links end at once.`,
		`${their} sandboxes are stopped, frozen and backed up.`,
		`${their} stored secrets are deleted, and are not in the backup.`,
	];
	const body = [
		successor && field("Successor", successor),
		h(
			"ol",
			"",
			effects.map((text) => h("li", "", text)),
			outcome,
		),
		h("p", "why", "This cannot be undone."),
	];
	const begin = () => act("POST", `${memberPath(leaver.org, leaver.id)}/offboard`, { successor: heir()?.id });
	return prompted(
		self ? `Leave ${leaver.org}?` : `Offboard ${labelOf(leaver)}?`,
		body,
		self ? "Leave" : "Offboard",
		begin,
		"danger",
	);
}

/** @param {Handover} o */
const isRestore = (o) => o.backup !== o.id;

/** @param {Handover} o */
const hasEnded = (o) => o.step === "done" || o.step === "purged";

/** @param {Handover} o */
function steps(o) {
	const at = order.indexOf(o.step);
	const all = [
		!isRestore(o) && ["", "End access"],
		!isRestore(o) && ["freeze", "Freeze"],
		!isRestore(o) && ["backup", "Back up"],
		!isRestore(o) && ["forget", "Delete secrets"],
		!!o.successor && ["hand-over", "Hand over"],
		at >= order.indexOf("purge") && ["purge", "Purge"],
	];
	const items = all
		.filter((step) => step !== false)
		.map(([step, label]) =>
			h("li", { class: order.indexOf(step) < at && "past", "aria-current": step === o.step && "step" }, label),
		);
	return h("ol", { class: `steps ${o.problem ? "bad" : "warn"}`, "aria-label": "Steps" }, items);
}

/** @param {Org} org @param {AbortSignal} signal */
export async function offboardingTab(org, signal) {
	const [trouble, list] = [h("div"), h("div")];
	/** @type {Map<string, Member>} */
	let members = new Map();
	/** @type {Handover[]} */
	let handovers = [];
	const pages = pager(draw);

	/** @param {Handover} o */
	function restore(o) {
		const successor = chooser("successor", [...members.values()].filter(isActive));
		const body = [
			field("For", successor),
			h("p", "", "They get a new copy of each sandbox in the backup, and can read its files."),
		];
		return prompted(`Restore the backup of ${nameIn(members, o.member)}?`, body, "Restore", async () => {
			await act("POST", `${memberPath(org.id, o.member)}/restore`, { successor: successor.value });
			pages.rewind();
			await look();
		});
	}

	/** @param {Handover} o */
	function purge(o) {
		const body =
			"Their frozen sandboxes are deleted for good, with the files that the backup left out. The backup and its copies stay.";
		const begin = () => act("POST", `${memberPath(org.id, o.member)}/purge`).then(look);
		return prompted(`Purge the sandboxes of ${nameIn(members, o.member)}?`, body, "Purge", begin, "danger");
	}

	/** @param {Handover} o */
	function row(o) {
		const name = nameIn(members, o.member);
		const given =
			o.restored || order.indexOf(o.step) >= order.indexOf("done") ? `${count(o.restored, "sandbox", "sandboxes")} ` : "";
		const about = [day(o.started), o.successor ? `${given}to ${nameIn(members, o.successor)}` : "no successor"];
		const manages = !isRestore(o) && hasEnded(o) && atLeast(members.get(o.member)?.role ?? "owner");
		const sum =
			!isRestore(o) && o.checksum && h("span", { title: `SHA-256 ${o.checksum}` }, ` · backup ${o.checksum.slice(0, 12)}`);
		const head = h(
			"div",
			"head",
			h(
				"div",
				"grow",
				h("strong", "", isRestore(o) ? `Restore of ${name}` : name),
				h("p", "muted small", about.join(" · "), sum),
			),
			h(
				"div",
				"actions",
				hasEnded(o)
					? badge(o.step, o.step === "done" ? "good" : "")
					: o.problem
						? badge("held up", "bad")
						: badge("under way", "warn"),
				manages && button("Restore", () => restore(o), { "aria-label": `Restore ${name}` }),
				manages && o.step === "done" && button("Purge", () => purge(o), { class: "quiet", "aria-label": `Purge ${name}` }),
			),
		);
		const problem =
			o.problem &&
			h(
				"div",
				"note bad",
				h("p", "", prose(o.problem)),
				h("p", "muted", "hutchd keeps trying this step."),
				!o.lenient && button("Go on without it", () => skip(o), { class: "quiet" }),
			);
		const skipped = o.skipped && h("div", "note", h("p", "", `Skipped ${o.skipped}`));
		return h("li", { class: "body", "data-key": o.id }, head, steps(o), problem, skipped);
	}

	/** @param {Handover} o */
	function skip(o) {
		const body = "Whatever fails is left out. A sandbox that is not in the backup stays frozen, and is never purged.";
		const begin = () => act("POST", `${memberPath(org.id, o.member)}/skip`).then(look);
		return prompted("Go on without what fails?", body, "Go on", begin, "danger");
	}

	function draw() {
		const [page, controls] = pages.cut(handovers.toSorted((a, b) => Number(hasEnded(a)) - Number(hasEnded(b))));
		const none = empty("Nobody has left", "Offboard someone from the Members tab. It ends their access, and keeps their work.");
		show(list, page.length ? h("ul", "rows", page.map(row)) : none, controls);
	}

	async function look() {
		/** @type {Handover[]} */
		const latest = await get(`${orgPath(org.id)}/handovers`, signal);
		// The members are many, and matter here only when there is a new handover.
		if (latest[0]?.id !== handovers[0]?.id || latest.length !== handovers.length) members = await people(org.id, signal);
		handovers = latest;
		show(trouble);
		draw();
	}

	repeat(signal, 1000, look, (error) => show(trouble, failure(error)));
	return [trouble, card("Leavers", "", list)];
}
