// Talks to hutchd.

const sessionKey = "hutch-session";

export class Refusal extends Error {
	/** @param {Problem} problem */
	constructor(problem) {
		super(problem.detail);
		this.problem = problem;
	}
}

/** @param {unknown} error @param {string} reason */
export const hasReason = (error, reason) => error instanceof Refusal && error.problem.reason === reason;

/** The page sets these. @type {{signedOut(): void, notice(text: string): void, changed(): Promise<void>}} */
export const hooks = { signedOut() {}, notice() {}, async changed() {} };

/** @param {string} name */
export const sandboxPath = (name) => `/v1/sandboxes/${encodeURIComponent(name)}`;

/** @param {string} org */
export const orgPath = (org) => `/v1/orgs/${encodeURIComponent(org)}`;

/** @param {string} method @param {string} path @param {object} [body] @param {AbortSignal} [signal] */
export async function send(method, path, body, signal) {
	const raw = body instanceof Blob;
	const headers = {
		"Hutch-Session": localStorage.getItem(sessionKey) ?? "",
		"Content-Type": raw ? "application/octet-stream" : "application/json",
	};
	const response = await fetch(path, { method, headers, signal, body: raw ? body : JSON.stringify(body) }).catch((error) => {
		throw signal?.aborted ? error : new Error("hutchd does not answer. Its sandboxes go on without it.");
	});
	if (response.status === 401) hooks.signedOut();
	if (!response.ok)
		throw new Refusal(await response.json().catch(() => ({ status: response.status, detail: `hutchd gave ${response.status}` })));
	return response;
}

/** @param {string} path @param {AbortSignal} [signal] */
export const get = async (path, signal) => (await send("GET", path, undefined, signal)).json();

/** Changes something, and brings the page up to date. @param {string} method @param {string} path @param {object} [body] @param {AbortSignal} [signal] */
export async function act(method, path, body, signal) {
	const response = await send(method, path, body, signal);
	for (const notice of response.headers.get("Hutch-Notice")?.split(", ") ?? []) hooks.notice(decodeURIComponent(notice));
	const reply = response.status === 204 ? undefined : await response.json();
	await hooks.changed();
	return reply;
}

/** Gathers the pages of a list. @param {string} path @param {AbortSignal} [signal] */
export async function everything(path, signal) {
	const all = [];
	let after = "";
	do {
		const page = await get(`${path}?limit=1000&after=${encodeURIComponent(after)}`, signal);
		all.push(...page.items);
		after = page.next;
	} while (after);
	return all;
}

/** @returns {Promise<Sandbox[]>} */
export const sandboxes = () => everything("/v1/sandboxes");

export async function signOut() {
	await send("POST", "/signout");
	localStorage.removeItem(sessionKey);
	hooks.signedOut();
}

/** Hands on a stream's items, as many at a time as have come. @template T @param {string} path @param {AbortSignal} signal @param {(items: T[]) => void} take */
export async function stream(path, signal, take) {
	const reader = (await send("GET", path, undefined, signal)).body?.pipeThrough(new TextDecoderStream()).getReader();
	let rest = "";
	for (let piece = await reader?.read(); piece && !piece.done; piece = await reader?.read()) {
		const texts = (rest + piece.value).split("\n");
		rest = texts.pop() ?? "";
		/** @type {{item?: T, error?: Problem}[]} */
		const lines = texts.map((text) => JSON.parse(text));
		take(lines.flatMap((line) => line.item ?? []));
		const error = lines.at(-1)?.error;
		if (error) throw new Refusal(error);
	}
}

/**
 * Runs work now, and again a pause after each end, until signal. A hidden page rests, since a browser has only six connections to a server.
 * @param {AbortSignal} signal @param {number} pause @param {(signal: AbortSignal) => Promise<unknown>} work @param {(error: unknown) => void} fail
 */
export async function repeat(signal, pause, work, fail) {
	while (!signal.aborted) {
		const round = new AbortController();
		const both = AbortSignal.any([signal, round.signal]);
		document.addEventListener("visibilitychange", () => round.abort(), { signal: both });
		if (!document.hidden) await work(both).catch((error) => both.aborted || fail(error));
		await new Promise((resolve) => {
			setTimeout(resolve, both.aborted ? 0 : pause);
			both.addEventListener("abort", resolve);
		});
		round.abort();
	}
}

/** Makes a flood of calls cost a few redraws a second. @param {() => void} draw */
export function throttled(draw) {
	let due = false;
	return () => {
		if (due) return;
		due = true;
		setTimeout(() => {
			due = false;
			draw();
		}, 100);
	};
}
