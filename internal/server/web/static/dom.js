// Builds the page. A string is only ever text.

/** What would hide or reorder the text around it. */
const deceptive = /(?![\n\t])[\p{Cc}\u061c\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]/gu;

/** @param {string} text */
const visible = (text) => text.replace(deceptive, (c) => `‹U+${c.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}›`);

/** @param {Child} child @returns {Node[]} */
function nodes(child) {
	if (Array.isArray(child)) return child.flatMap(nodes);
	if (!child) return [];
	return [typeof child === "string" ? document.createTextNode(visible(child)) : child];
}

/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child} children */
function fill(element, attributes, children) {
	for (const [name, value] of Object.entries(attributes)) {
		if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
	}
	for (const node of nodes(children)) element.append(node);
	return element;
}

/**
 * Makes an element. A string in the place of the attributes is its class.
 * @template {keyof HTMLElementTagNameMap} T @param {T} tag @param {Attributes | string} attributes @param {Child[]} children
 */
export function h(tag, attributes = "", ...children) {
	return fill(
		document.createElement(tag),
		typeof attributes === "string" ? { class: attributes || undefined } : attributes,
		children,
	);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export const svg = (tag, attributes, ...children) =>
	fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;

/** These hold what the user has done, and not what the server says. */
const kept = ["open", "aria-busy"];

/**
 * Gives parent these children, and touches only what differs, so that focus, selection and scrolling stay.
 * An element with a data-key never stands in for one with another.
 * @param {Element} parent @param {Child[]} children
 */
export function show(parent, ...children) {
	const fresh = nodes(children);
	const wanted = new Set(fresh.map(identity));
	for (const old of [...parent.childNodes]) if (!wanted.has(identity(old))) old.remove();
	let old = parent.firstChild;
	for (const node of fresh) {
		if (!old || identity(old) !== identity(node)) {
			parent.insertBefore(node, old);
			continue;
		}
		if (old instanceof Element && node instanceof Element) become(old, node);
		else if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
		old = old.nextSibling;
	}
	while (old) {
		const next = old.nextSibling;
		old.remove();
		old = next;
	}
}

/** @param {Element} old @param {Element} fresh */
function become(old, fresh) {
	for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name) && !kept.includes(name)) old.removeAttribute(name);
	for (const { name, value } of fresh.attributes) {
		if (old.getAttribute(name) !== value && !kept.includes(name)) old.setAttribute(name, value);
	}
	if (old instanceof HTMLElement && fresh instanceof HTMLElement) old.onclick = fresh.onclick;
	show(old, [...fresh.childNodes]);
}

/** Shows what hutch has put in backticks as code. @param {string | undefined} text */
export const prose = (text = "") => text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? h("code", "", part) : part));

/** @param {string} selector */
export const the = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
