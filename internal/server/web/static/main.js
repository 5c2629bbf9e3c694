// Picks the page, and keeps the list of sandboxes fresh.

import { hooks, sandboxes, signOut } from "./api.js";
import { h, prose, show, the } from "./dom.js";
import { listPage } from "./list.js";
import { sandboxPage } from "./sandbox.js";
import { settingsPage } from "./settings.js";
import { badge, button, empty, toast } from "./widgets.js";

/** @type {Sandbox[] | undefined} */
let latest;
/** @type {View<Sandbox[]> | undefined} */
let page;
let leaving = new AbortController();
let title = "";
let signedIn = true;
let asked = 0;
let answered = 0;

function route() {
	try {
		return location.hash.split("/").slice(1).map(decodeURIComponent);
	} catch {
		return [];
	}
}

function open() {
	if (!signedIn) return;
	leaving.abort();
	leaving = new AbortController();
	const [section, name, tab] = route();
	const onTab = document.activeElement?.closest(".tabs");
	const [first, before] = [!page, title];
	if (section === "settings") [title, page] = ["Settings", settingsPage()];
	else if (section === "sandbox" && name) [title, page] = [name, sandboxPage(name, tab, leaving.signal)];
	else [title, page] = ["Sandboxes", listPage()];
	if (title !== before) for (const old of document.querySelectorAll(".toast.bad")) old.remove();
	the("main").replaceChildren(page.node);
	draw();
	if (!first) the(onTab && section === "sandbox" ? ".tabs [aria-current]" : "main")?.focus({ preventScroll: true });
	if (!onTab) scrollTo(0, 0);
}

function draw() {
	const needs = latest?.filter((s) => s.needs_you).length;
	const inSettings = route()[0] === "settings";
	document.title = `${needs ? `(${needs}) ` : ""}${title} · hutch`;
	show(
		the(".top nav"),
		h("a", { href: "#/", "aria-current": !inSettings && "page" }, "Sandboxes", !!needs && badge(`${needs}`, "warn count")),
		h("a", { href: "#/settings", "aria-current": inSettings && "page" }, "Settings"),
		button("Sign out", signOut, { class: "quiet" }),
	);
	if (latest) page?.update?.(latest);
}

async function refresh() {
	if (!signedIn) return;
	const turn = ++asked;
	let trouble = "";
	try {
		const all = await sandboxes();
		if (turn > answered) [answered, latest] = [turn, all];
	} catch (error) {
		trouble = `${error instanceof Error ? error.message : error} Trying again…`;
	}
	if (!signedIn) return;
	show(the("#offline"), trouble);
	the("#offline").hidden = !trouble;
	draw();
}

hooks.changed = refresh;
hooks.notice = (text) => toast(prose(text));
hooks.signedOut = () => {
	signedIn = false;
	leaving.abort();
	document.title = "Signed out · hutch";
	the("#offline").hidden = true;
	show(the(".top nav"));
	const how = empty("You are signed out", "Run this where hutchd runs, and open the link that it prints.", "hutchd link");
	the("main").replaceChildren(h("div", "card door", how));
};

addEventListener("hashchange", open);
document.addEventListener("visibilitychange", refresh);
// A file that misses its target would take the page's place.
for (const type of ["dragover", "drop"]) {
	addEventListener(
		type,
		(event) => event instanceof DragEvent && event.dataTransfer?.types.includes("Files") && event.preventDefault(),
	);
}
open();
while (signedIn) {
	await refresh();
	// A hidden page still says in its title who needs you.
	await new Promise((resolve) => setTimeout(resolve, document.hidden ? 5000 : 1000));
}
