// The pieces that every page is made of.

import { Refusal } from "./api.js";
import { h, prose, show, the } from "./dom.js";

/** @param {unknown} error @returns {Child} */
export function describe(error) {
	if (!(error instanceof Refusal)) return h("p", "", error instanceof Error ? error.message : String(error));
	const { detail, paths = [], hints = [] } = error.problem;
	return [h("p", "", prose(detail)), [...paths.slice(0, 10), ...hints.map(prose)].map((line) => h("p", "muted", line))];
}

/** @param {unknown} error */
export const failure = (error) => h("div", { class: "note bad", role: "alert" }, describe(error));

/** Says something for a while, or with "bad" until it is dismissed or out of date. @param {Child} content @param {"good" | "bad"} tone */
export function toast(content, tone = "good") {
	const box = h("div", { class: `toast ${tone}`, role: tone === "bad" ? "alert" : undefined }, h("div", "grow", content));
	box.append(button("×", () => box.remove(), { class: "quiet", "aria-label": "Dismiss" }));
	const all = the("#toasts");
	all.append(box);
	if (all.children.length > 3) all.firstElementChild?.remove();
	if (tone === "good") setTimeout(() => box.remove(), box.querySelectorAll("button").length > 1 ? 30_000 : 6000);
	return box;
}

/** The toast of each control's last failure. @type {WeakMap<Element, Element>} */
const complaints = new WeakMap();

/** Runs one action of a control at a time, and tells of its failure. It stays enabled, to keep the focus. @param {Element} control @param {() => unknown} action */
export async function busy(control, action) {
	if (control.hasAttribute("aria-busy")) return;
	control.setAttribute("aria-busy", "true");
	complaints.get(control)?.remove();
	try {
		await action();
	} catch (error) {
		complaints.set(control, toast(describe(error), "bad"));
	} finally {
		control.removeAttribute("aria-busy");
	}
}

/** @param {Child} label @param {() => unknown} action @param {import("./dom.js").Attributes} attributes */
export function button(label, action, attributes = {}) {
	const element = h("button", { type: "button", "data-key": typeof label === "string" && label, ...attributes }, label);
	element.onclick = (event) => busy(/** @type {Element} */ (event.currentTarget), action);
	return element;
}

/** @param {string} className @param {() => unknown} action @param {Child[]} children */
export function form(className, action, ...children) {
	const element = h("form", { class: className, autocomplete: "off" }, children);
	element.onsubmit = (event) => {
		event.preventDefault();
		busy(element.querySelector("[type=submit]") ?? element, action);
	};
	return element;
}

/** @param {string} label @param {string} className */
export const submit = (label, className = "") => h("button", { type: "submit", class: className }, label);

/** @param {string} name @param {import("./dom.js").Attributes} attributes */
export const input = (name, attributes = {}) =>
	h("input", { name, spellcheck: "false", autocapitalize: "off", maxlength: 2048, ...attributes });

/** @param {string} label @param {HTMLElement} control */
export const field = (label, control) => h("label", "field", h("span", "", label), control);

/** @param {string} name @param {string[][]} choices values and their labels @param {string} chosen @param {import("./dom.js").Attributes} attributes */
export const select = (name, choices, chosen, attributes = {}) =>
	h(
		"select",
		{ name, ...attributes },
		choices.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
	);

/** @param {HTMLInputElement} box @param {string} label @param {string} about */
export const checkbox = (box, label, about) =>
	h("label", "check", box, h("span", "", h("strong", "", label), " ", h("span", "muted", about)));

/** Shows a dialog until it closes, and reports whether that was with "yes". @param {HTMLDialogElement} dialog @returns {Promise<boolean>} */
function answerOf(dialog) {
	document.body.append(dialog);
	dialog.showModal();
	return new Promise((resolve) => {
		dialog.onclose = () => {
			dialog.remove();
			resolve(dialog.returnValue === "yes");
		};
	});
}

/** @param {string} title */
const question = (title) => h("dialog", { "aria-labelledby": "question" }, h("h2", { id: "question" }, title));

/** Asks before something that is hard to take back. @param {string} title @param {Child} body @param {string} verb */
export function confirmed(title, body, verb, className = "primary") {
	const dialog = question(title);
	const no = button("Cancel", () => dialog.close(), { autofocus: true });
	const yes = button(verb, () => dialog.close("yes"), { class: className });
	dialog.append(h("div", "stack tight", body), h("div", "actions end", no, yes));
	return answerOf(dialog);
}

/**
 * Asks with fields, and reports whether action was done. A refusal shows in the dialog, which keeps what was typed.
 * @param {string} title @param {Child} body @param {string} verb @param {() => Promise<unknown>} action
 */
export function prompted(title, body, verb, action, className = "primary") {
	const [dialog, trouble] = [question(title), h("div")];
	const attempt = () =>
		action().then(
			() => dialog.close("yes"),
			(error) => (dialog.open ? show(trouble, failure(error)) : Promise.reject(error)),
		);
	const buttons = h(
		"div",
		"actions end",
		button("Cancel", () => dialog.close()),
		submit(verb, className),
	);
	dialog.append(form("stack", attempt, h("div", "stack tight", body), trouble, buttons));
	return answerOf(dialog);
}

/** @param {string} title @param {Child} aside @param {Child[]} body */
export const card = (title, aside, ...body) =>
	h("section", { class: "card", "data-key": title }, h("header", "", h("h2", "", title), aside), body);

/** @param {string} title @param {Child} text @param {string} [command] */
export const empty = (title, text, command) =>
	h("div", "empty", h("h3", "", title), h("p", "", text), command && h("pre", "", command));

/** @param {string} text @param {string} tone */
export const badge = (text, tone = "") => h("span", `badge ${tone}`, text);

/** @param {Sandbox} s */
export const stateOf = (s) => (s.needs_you ? badge("needs you", "warn") : badge(s.state, s.state === "running" ? "good" : ""));

/** @param {string} label @param {string[]} headings @param {Child} rows */
export function table(label, headings, rows) {
	const head = h(
		"tr",
		"",
		headings.map((text) => h("th", { scope: "col" }, text)),
	);
	return scrolling(label, h("table", "", h("thead", "", head), h("tbody", "", rows)));
}

/** Lets the keyboard scroll what is too wide. @param {string} label @param {Child} content */
export const scrolling = (label, content) =>
	h("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": label }, content);
