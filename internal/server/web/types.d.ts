// What the server sends, as far as the page reads it. Package hutch documents the fields.

type Child = Node | string | false | undefined | Child[];

/** A page, or a tab of one. update is called with each new list of sandboxes. */
type View<T> = { node: HTMLElement; update?: (latest: T) => void };

type Problem = { status: number; detail: string; reason?: string; hints?: string[]; paths?: string[] };
type Point = { time: string; cpu: number; output: number; rss: number };
type Limits = { cpus: number; memory: number; disk: number; pids: number };
type Sandbox = {
	name: string;
	state: string;
	backend: string;
	needs_you: boolean;
	needs: number;
	questions?: string[];
	lasting: boolean;
	workspace: string;
	project: string;
	changed: string;
	reason?: string;
	ports?: { host: number; inside: number }[];
	pulse?: Point[];
};
type Stats = Sandbox & { limits: Limits; threads: number; disk: number };
type Process = {
	id: number;
	args: string[] | null;
	label?: string;
	state: string;
	detached: boolean;
	needs_you: boolean;
	status: number;
	reason?: string;
	restarts: number;
	service?: string;
	rss: number;
};
type Decision = {
	time: string;
	kind: string;
	allowed: boolean;
	host: string;
	port: number;
	rule: string;
	reason?: string;
	remedy?: string;
	method?: string;
	path?: string;
	status?: number;
	sent?: number;
	received?: number;
};
type Flag = { path: string; kind: string; why: string };
type FileChange = { path: string; old_path?: string; status: string; added: number; removed: number; binary: boolean };
type Diff = {
	files: FileChange[] | null;
	commits: { id: string; subject: string }[] | null;
	flags: Flag[] | null;
	notices?: string[];
	patch: string;
};
type Display = {
	text?: string;
	html?: string;
	markdown?: string;
	latex?: string;
	svg?: string;
	png?: string;
	jpeg?: string;
	json?: unknown;
	data?: unknown;
};
type CodeResult = {
	language: string;
	stdout: string;
	stderr: string;
	status: number;
	displays?: Display[];
	output_file?: string;
	install?: string;
	limit?: string;
	error?: { name: string; value: string; traceback?: string };
	refusals?: Decision[];
	notices?: string[];
};
type Check = { name: string; status: string; detail: string; hints?: string[] };
type Secret = { name: string; scope: string; hosts: string[] | null; file?: string };
type Settings = {
	file: string;
	runtime: string;
	notice: string;
	resources: Record<string, string>;
	defaults: Limits;
	allow: string[];
	services: string[];
	known: string[];
	defined: string[];
};

type Role = "member" | "admin" | "owner" | "operator";
type Quota = {
	sandboxes?: number;
	cpus?: string;
	memory?: string;
	disk?: string;
	requests_per_minute?: number;
	tokens_per_day?: number;
};
type OrgPolicy = Record<string, string | number | boolean | string[] | undefined>;
type Org = { id: string; policy: OrgPolicy | null; quota: Quota; created: string };
type Member = { id: string; org: string; email: string; name: string; role: Role; state: string; quota: Quota };
type Key = { id: string; name: string; member: string; scopes: string[]; created: string; expires?: string; token?: string };
type AuditEntry = { seq: number; time: string; actor: string; action: string; target: string; detail: string };
type Handover = {
	id: string;
	member: string;
	successor: string;
	backup: string;
	checksum: string;
	step: string;
	restored: number;
	problem: string;
	lenient: boolean;
	skipped: string;
	started: string;
};
type Provider = { style: string; url: string; updated: string };
type Usage = { member: string; day: string; style: string } & Record<Measure, number>;
type Measure = "requests" | "input_tokens" | "cached_tokens" | "output_tokens";
