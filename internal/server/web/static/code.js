// A box that runs code in a sandbox, and takes files for it.

import { act, hasReason, sandboxPath } from "./api.js";
import { h, show } from "./dom.js";
import { size } from "./format.js";
import { resultView } from "./results.js";
import { badge, busy, button, confirmed, empty, failure, form, submit, toast } from "./widgets.js";

const [maxEntries, maxUpload] = [30, 2 ** 30];
const languages = {
	"": "Auto-detect",
	python: "Python",
	shell: "Shell",
	javascript: "JavaScript",
	typescript: "TypeScript",
};

/** Each sandbox's box outlives a look at another tab. @type {Map<string, HTMLElement>} */
const boxes = new Map();

/** @param {Sandbox} sandbox @returns {View<Sandbox>} */
export function codeTab({ name, lasting }) {
	if (!lasting)
		return {
			node: h(
				"div",
				"card",
				empty("This is a single run", "Code runs in a sandbox that lasts. Make one like this:", "hutch create dev"),
			),
		};
	const node = boxes.get(name) ?? codeBox(name);
	boxes.set(name, node);
	return { node };
}

/** @param {string} name */
function codeBox(name) {
	const path = sandboxPath(name);
	const text = h("textarea", {
		name: "code",
		rows: 7,
		required: true,
		spellcheck: "false",
		autocapitalize: "off",
		"aria-label": "Code",
		placeholder: "print(6 * 7)",
	});
	const language = h(
		"select",
		{ name: "language", "aria-label": "Language" },
		Object.entries(languages).map(([value, label]) => h("option", { value }, label)),
	);
	const picker = h("input", { type: "file", multiple: true, hidden: true });
	const intro = h(
		"div",
		"card",
		empty(
			"Run something",
			"Python and JavaScript keep their variables from one run to the next, and charts show right here. Drop files on the box to put them in _uploaded/.",
		),
	);
	const entries = h("div", { class: "stack results", "aria-live": "polite" }, intro);

	/** @param {Child} head @param {(output: HTMLElement) => Promise<Child>} work */
	async function entry(head, work) {
		const output = h("div", "body", h("p", "muted", "Working…"));
		intro.remove();
		entries.prepend(h("article", "card", head, output));
		entries.children[maxEntries]?.remove();
		show(output, await work(output).catch(failure));
	}

	function run() {
		const call = { code: text.value, language: language.value };
		return entry(h("pre", "source", call.code.slice(0, 5000)), async (output) => {
			const hangUp = new AbortController();
			show(
				output,
				h(
					"div",
					"actions",
					h("span", "muted grow", "Running…"),
					button("Interrupt", () => hangUp.abort()),
				),
			);
			try {
				return resultView(
					await act("POST", `${path}/code`, call, hangUp.signal),
					`#/sandbox/${encodeURIComponent(name)}/network`,
				);
			} catch (error) {
				if (hangUp.signal.aborted) return h("p", "muted", "Interrupted.");
				throw error;
			}
		});
	}

	/** @param {File} file */
	async function upload(file) {
		if (file.size > maxUpload) throw new Error(`${file.name} is over ${size(maxUpload)}. hutch cp takes larger files.`);
		// Not the route for uploads, which hands a short text back for a model to read.
		const inside = `_uploaded/${file.name}`;
		const put = (/** @type {boolean} */ exclusive) =>
			act("PUT", `${path}/file?path=${encodeURIComponent(inside)}&exclusive=${exclusive}`, file);
		try {
			await put(true);
		} catch (error) {
			if (!hasReason(error, "path-exists")) throw error;
			if (!(await confirmed("Replace the file?", h("p", "", h("code", "", inside), " is there already."), "Replace")))
				return h("p", "muted", `${inside} was left as it is.`);
			await put(false);
		}
		return h("div", "actions", badge("uploaded", "good"), h("code", "", inside), h("span", "muted", size(file.size)));
	}

	/** @param {File[]} files */
	async function uploadAll(files) {
		for (const file of files) await entry("", () => upload(file));
	}

	async function restart() {
		for (const kind of ["python", "javascript"]) await act("POST", `${path}/code/restart?language=${kind}`);
		toast("The variables are gone.");
	}

	const choose = button("Upload files", () => picker.click());
	const tools = h(
		"div",
		"actions",
		language,
		choose,
		button("Clear variables", restart, { class: "quiet" }),
		h("span", "grow"),
		h("kbd", "muted", "Ctrl ↵"),
		submit("Run", "primary"),
	);
	const box = form("card editor", run, text, tools, picker);
	text.onkeydown = (event) => {
		if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
		event.preventDefault();
		box.requestSubmit();
	};
	picker.onchange = () => {
		const files = [...(picker.files ?? [])];
		picker.value = "";
		busy(choose, () => uploadAll(files));
	};
	const node = h("div", "stack", box, entries);
	node.ondragover = (event) => {
		box.classList.toggle("target", event.dataTransfer?.types.includes("Files"));
	};
	node.ondragleave = () => box.classList.remove("target");
	node.ondrop = (event) => {
		box.classList.remove("target");
		uploadAll([...(event.dataTransfer?.files ?? [])]);
	};
	return node;
}
