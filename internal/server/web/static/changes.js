// A sandbox's copy of its project: merge it, discard it, or do without one.

import { act, get, hasReason, hooks, sandboxPath, send } from "./api.js";
import { h, show } from "./dom.js";
import { count, shellWord } from "./format.js";
import { diffView, flagList } from "./patch.js";
import { atLeast } from "./viewer.js";
import { button, card, confirmed, empty, failure, toast } from "./widgets.js";

/** @type {Diff} */
const nothing = { files: [], commits: [], flags: [], patch: "" };

/** @param {Diff} diff */
const hasWork = (diff) => !!(diff.files?.length || diff.commits?.length || diff.notices?.length);

/** @param {Diff} diff */
const amount = (diff) =>
	[count(diff.files?.length ?? 0, "file"), diff.commits?.length && count(diff.commits.length, "commit")]
		.filter(Boolean)
		.join(" and ");

/** @param {Diff} diff */
const content = (diff) =>
	hasWork(diff) ? JSON.stringify([diff.patch, diff.files ?? [], diff.commits?.map((c) => c.id) ?? []]) : "";

/** @param {Sandbox} sandbox @returns {View<Sandbox>} */
export function changesTab(sandbox) {
	const path = sandboxPath(sandbox.name);
	const [mode, actions, body] = [h("div"), h("div", "actions"), h("div")];
	/** What is on the screen. @type {Diff | undefined} */
	let diff;
	let loadedFor = "";
	let deciding = false;

	const hasCopy = () => sandbox.workspace === "copy" || /waits for merge/.test(sandbox.reason ?? "");
	const situation = () => `${sandbox.workspace} ${sandbox.state === "stopped"}`;

	function noWork() {
		if (hasCopy())
			return empty(
				"No changes yet",
				"What the sandbox does to its copy shows here. Your project stays as it is until you merge.",
			);
		if (sandbox.workspace === "live")
			return empty(
				"It edits your project in place",
				"Look at its work with git. With a copy, you review each change here first.",
			);
		if (sandbox.workspace === "readonly") return empty("It cannot change your project", "Its workspace is read-only.");
		return empty(
			"It has no project",
			"Its workspace is its own. Fetch files from it like this:",
			`hutch cp ${shellWord(`${sandbox.name}:FILE`)} .`,
		);
	}

	async function load() {
		loadedFor = situation();
		try {
			/** @type {Diff} */
			const latest = hasCopy()
				? await get(`${path}/diff`).catch((error) => (hasReason(error, "not-found") ? nothing : Promise.reject(error)))
				: nothing;
			diff = latest;
			show(body, hasWork(latest) ? diffView(latest) : noWork());
		} catch (error) {
			diff = undefined;
			show(body, failure(error));
		}
		draw();
	}

	/** @param {Diff} seen @param {string} more */
	async function expect(seen, more) {
		await load();
		if (!diff || content(diff) !== content(seen))
			throw new Error(`The work has changed since you looked. Here it is as it is now. ${more}`);
	}

	/**
	 * Asks, stops the sandbox, and goes on only if its work is still what the user has seen.
	 * @param {string} title @param {Child} about @param {string} verb @param {(approved: Flag[]) => Promise<void>} finish
	 */
	async function decide(title, about, verb, finish) {
		const seen = diff;
		if (!seen || deciding) return;
		const drops = verb === "Discard";
		const flags = seen.flags ?? [];
		const warning = !drops && flags.length > 0 && [h("strong", "", "You also approve these:"), flagList(flags)];
		const stops = sandbox.state !== "stopped" && h("p", "muted", "The sandbox stops first, which ends its processes.");
		deciding = true;
		try {
			if (!(await confirmed(title, [h("p", "", about), warning, stops], verb, drops ? "danger" : "primary"))) return;
			if (sandbox.state !== "stopped") {
				await expect(seen, "If it keeps changing, stop the sandbox first.");
				// Its notice would say that the copy is kept.
				await send("POST", `${path}/stop`);
				await hooks.changed();
			}
			await expect(seen, "The sandbox is stopped.");
			await finish(flags);
			await load();
		} finally {
			deciding = false;
		}
	}

	/** @param {string} text @param {string[]} notices */
	function undoable(text, notices = []) {
		const undo = button("Undo", async () => {
			await act("POST", `${path}/undo`);
			undo.closest(".toast")?.remove();
			toast("That is undone.");
			await load();
		});
		toast([h("div", "actions", h("span", "grow", text), undo), notices.map((notice) => h("p", "muted", notice))]);
	}

	/** @param {Diff} seen */
	const merge = (seen) =>
		decide(
			`Merge ${amount(seen)}?`,
			["The work joins ", h("code", "", sandbox.project), ". If the two conflict, nothing changes."],
			"Merge",
			async (approved) => {
				undoable(`Merged ${amount(seen)}.`, (await act("POST", `${path}/merge`, { approved })).notices);
			},
		);

	/** @param {Diff} seen */
	const discard = (seen) =>
		decide(
			`Discard ${amount(seen)}?`,
			"Your project stays as it is. hutch undo brings the work back for seven days.",
			"Discard",
			async () => {
				await act("POST", `${path}/discard`);
				undoable("The work is discarded.");
			},
		);

	/** @param {string} workspace */
	async function switchTo(workspace) {
		if (workspace === sandbox.workspace) return;
		const wakes = sandbox.state === "running";
		const live = workspace === "live";
		const about = live
			? "The copy is merged, and from then on the sandbox edits your project in place."
			: "From now on your project changes only when you merge.";
		await decide(live ? "Go live?" : "Work in a copy?", about, live ? "Go live" : "Use a copy", async (approved) => {
			await act("PATCH", path, { policy: { workspace }, approved });
			if (wakes) await act("POST", `${path}/wake`);
		});
	}

	function draw() {
		const choice = (/** @type {string} */ label, /** @type {string} */ workspace) =>
			button(label, () => switchTo(workspace), { "aria-pressed": String(sandbox.workspace === workspace) });
		const choices = h(
			"div",
			{ class: "switch", role: "group", "aria-label": "Workspace" },
			choice("Live", "live"),
			choice("Copy", "copy"),
		);
		const about = h(
			"div",
			"grow",
			h("h2", "", "Workspace"),
			h("p", "muted", "Live edits your project in place. A copy waits for you to merge it."),
		);
		// Only the operator can widen a copy to live.
		const switches = sandbox.workspace === "live" || (sandbox.workspace === "copy" && atLeast("operator"));
		show(mode, sandbox.lasting && switches && h("div", "card row", about, choices));
		const seen = diff;
		show(
			actions,
			hasCopy() && button("Refresh", load, { class: "quiet" }),
			seen && hasWork(seen) && [button("Discard", () => discard(seen)), button("Merge", () => merge(seen), { class: "primary" })],
		);
	}

	show(body, h("p", "body muted", "Looking…"));
	return {
		node: h("div", "stack", mode, card("Changes", actions, body)),
		update(s) {
			sandbox = s;
			if (!deciding && loadedFor !== situation()) load();
			draw();
		},
	};
}
