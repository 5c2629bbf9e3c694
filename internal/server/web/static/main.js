// Picks the page, and keeps the list of sandboxes fresh.

import { hooks, sandboxes, signOut } from "./api.js";
import { h, prose, show, the } from "./dom.js";
import { listPage } from "./list.js";
import { orgLink, orgPage } from "./org.js";
import { orgsPage } from "./orgs.js";
import { labelOf } from "./people.js";
import { sandboxPage } from "./sandbox.js";
import { settingsPage } from "./settings.js";
import { atLeast, learnViewer, viewer } from "./viewer.js";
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
/** The link at the top that the page is under. */
let under = "";

function route() {
	try {
		return location.hash.split("/").slice(1).map(decodeURIComponent);
	} catch {
		return [];
	}
}

function open() {
	if (!signedIn || !viewer.known) return;
	leaving.abort();
	leaving = new AbortController();
	const [section, name, tab] = route();
	const onTab = document.activeElement?.closest(".tabs");
	const [first, before] = [!page, title];
	if (section === "settings" && atLeast("operator")) [under, title, page] = ["settings", "Settings", settingsPage()];
	else if (section === "orgs" && atLeast("operator")) [under, title, page] = ["orgs", "Organisations", orgsPage()];
	else if (section === "org" && name) [under, title, page] = ["orgs", name, orgPage(name, tab, leaving.signal)];
	else if (section === "sandbox" && name) [under, title, page] = ["", name, sandboxPage(name, tab, leaving.signal)];
	else [under, title, page] = ["", "Sandboxes", listPage()];
	closeDialogs();
	if (title !== before) for (const old of document.querySelectorAll(".toast.bad")) old.remove();
	the("main").replaceChildren(page.node);
	draw();
	if (!first) ((onTab && the(".tabs [aria-current]")) || the("main")).focus({ preventScroll: true });
	if (!onTab) scrollTo(0, 0);
}

/** A question is about the page that asked it. */
function closeDialogs() {
	for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/** @param {string} id @param {string} href @param {Child[]} label */
const link = (id, href, ...label) => h("a", { href, "data-key": id, "aria-current": id === under && "page" }, label);

function draw() {
	if (!page) return;
	const me = viewer.member;
	const needs = latest?.filter((s) => s.needs_you).length;
	document.title = `${needs ? `(${needs}) ` : ""}${title} · hutch`;
	show(
		the(".top nav"),
		link("", "#/", "Sandboxes", !!needs && badge(`${needs}`, "warn count")),
		me && link("orgs", orgLink(me.org), "Organisation"),
		!me && (viewer.hasOrgs || under === "orgs") && link("orgs", "#/orgs", "Organisations"),
		!me && link("settings", "#/settings", "Settings"),
		me && h("span", "who grow clip muted small", labelOf(me)),
		button("Sign out", signOut, { class: "quiet" }),
	);
	if (latest) page.update?.(latest);
}

/** A role seldom changes, so not every look asks for it. */
async function refresh(withViewer = true) {
	if (!signedIn) return;
	const turn = ++asked;
	let trouble = "";
	try {
		if ((withViewer || !viewer.known) && (await learnViewer())) open();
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
	closeDialogs();
	const again = h("a", { href: "/signin" }, "Sign in again");
	const how = viewer.member
		? empty("You are signed out", again)
		: empty("You are signed out", h("span", "", again, ", or run this where hutchd runs."), "hutchd link");
	the("main").replaceChildren(h("div", "card door", how));
};

addEventListener("hashchange", open);
document.addEventListener("visibilitychange", () => refresh());
// A file that misses its target would take the page's place.
for (const type of ["dragover", "drop"]) {
	addEventListener(
		type,
		(event) => event instanceof DragEvent && event.dataTransfer?.types.includes("Files") && event.preventDefault(),
	);
}
for (let look = 0; signedIn; look++) {
	await refresh(look % 10 === 0);
	// A hidden page still says in its title who needs you.
	await new Promise((resolve) => setTimeout(resolve, document.hidden ? 5000 : 1000));
}
