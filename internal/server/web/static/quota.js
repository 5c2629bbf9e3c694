// A quota, in words and as fields.

import { count } from "./format.js";
import { field, input } from "./widgets.js";

/** @type {{key: keyof Quota, label: string, whole?: boolean, say(value: string): string}[]} */
const parts = [
	{ key: "sandboxes", label: "Sandboxes", whole: true, say: (n) => count(+n, "sandbox", "sandboxes") },
	{ key: "requests_per_minute", label: "Model requests a minute", whole: true, say: (n) => `${count(+n, "request")} a minute` },
	{ key: "tokens_per_day", label: "Model tokens a day", whole: true, say: (n) => `${count(+n, "token")} a day` },
	{ key: "cpus", label: "CPUs for each", say: (n) => (n === "1" ? "1 CPU" : `${n} CPUs`) },
	{ key: "memory", label: "Memory for each", say: (size) => `${size} of memory` },
	{ key: "disk", label: "Disk for each", say: (size) => `${size} of disk` },
];

/** Is empty if it sets nothing. @param {Quota} quota */
export const quotaText = (quota) => parts.flatMap(({ key, say }) => (quota[key] ? say(String(quota[key])) : [])).join(" · ");

/** @param {Quota} quota @param {Quota} usual what an empty field stands for */
export function quotaFields(quota, usual = {}) {
	const controls = parts.map(({ key, whole }) =>
		input(key, { value: quota[key], placeholder: usual[key], ...(whole ? { type: "number", min: 1 } : { maxlength: 40 }) }),
	);
	return {
		fields: parts.map(({ label }, i) => field(label, controls[i])),
		/** @returns {Quota} */
		read: () =>
			Object.fromEntries(
				parts.flatMap(({ key, whole }, i) => {
					const text = controls[i].value.trim();
					return text ? [[key, whole ? Number(text) : text]] : [];
				}),
			),
	};
}
