// Drives one sandbox's commands, terminals, files and watches with npm's e2b.
import assert from "node:assert/strict";
import { after, describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { type FilesystemEvent, Sandbox } from "e2b";

for (const name of ["E2B_API_URL", "E2B_SANDBOX_URL", "E2B_API_KEY"]) assert.ok(process.env[name], name);

const box = await Sandbox.create({ envs: { OF_BOX: "box", BOTH: "box" } });
const { commands, files, pty } = box;
const sh = async (script: string, user?: string) => (await commands.run(script, { user })).stdout.trim();
const bytes = (text: string) => new TextEncoder().encode(text);
const listed = async (pid: number) => (await commands.list()).find((process) => process.pid === pid);

async function until(what: string, holds: () => unknown) {
	for (const end = Date.now() + 90_000; !(await holds()); await sleep(10)) assert.ok(Date.now() < end, `never: ${what}`);
}

describe("a sandbox", { concurrency: true }, () => {
	after(() => box.kill());

	it("runs commands", async () => {
		const result = await commands.run("echo $OF_BOX $BOTH $PWD; echo é >&2; cat", { envs: { BOTH: "mine" } });
		assert.deepEqual([result.stdout, result.stderr, result.exitCode], ["box mine /home/user\n", "é\n", 0]);
		await assert.rejects(commands.run("echo out; exit 137"), { exitCode: 137, stdout: "out\n", error: "exit status 137" });
		await assert.rejects(commands.run("exit 124"), { exitCode: 124 });
		await assert.rejects(commands.run("kill -9 $$"), { exitCode: -1, error: "signal: killed" });
		assert.equal(await sh("seq 300000"), Array.from({ length: 300_000 }, (_, i) => i + 1).join("\n"));
		await sh("mkdir start");
		assert.equal((await commands.run("pwd", { cwd: "start" })).stdout, "/home/user/start\n");
		await assert.rejects(commands.run("true", { cwd: "/missing" }), { name: "InvalidArgumentError" });
	});

	it("has two accounts", async () => {
		const who = "echo $(id -un) $(id -u) $PWD $HOME";
		assert.equal(await sh(who, "user"), "user 1000 /home/user /home/user");
		assert.equal(await sh(who, "root"), "root 0 /root /root");
		assert.equal((await files.write("roots", "r", { user: "root" })).path, "/root/roots");
		assert.equal(await files.read("~/roots", { user: "root" }), "r");
		assert.equal(await files.exists("roots"), false);
		await assert.rejects(sh("true", "stranger"), { name: "AuthenticationError" });
		await assert.rejects(files.read("/etc/passwd", { user: "stranger" }), { name: "AuthenticationError" });
	});

	it("keeps a background command through a disconnect, and kills all of it", async () => {
		const script = "sleep 600 & echo $! > /tmp/child; while read line; do echo got $line; done";
		const first = await commands.run(script, { background: true, stdin: true, envs: { A: "1" }, cwd: "/tmp" });
		await first.disconnect();
		const { pid } = first;
		assert.deepEqual(await listed(pid), { pid, cmd: "/bin/bash", args: ["-l", "-c", script], envs: { A: "1" }, cwd: "/tmp" });
		const second = await commands.connect(pid);
		await commands.sendStdin(pid, "one\n");
		await until("it answers", () => second.stdout === "got one\n");
		const childLives = "grep -qs '^State:.[^Z]' /proc/$(cat /tmp/child)/status && echo yes || echo no";
		assert.equal(await sh(childLives), "yes");
		assert.equal(await commands.kill(pid), true);
		assert.equal(await listed(pid), undefined);
		await assert.rejects(second.wait(), { exitCode: -1 });
		assert.equal(await sh(childLives), "no");
		assert.equal(await commands.kill(pid), false);
		await assert.rejects(commands.connect(pid), { name: "NotFoundError" });
	});

	it("takes input in order, and more than a pipe holds", async () => {
		const cat = await commands.run("cat", { background: true, stdin: true });
		const pieces = ["a", "", "b".repeat(3 << 20), "c", "d", "e"];
		for (const piece of pieces) await cat.sendStdin(piece);
		const input = commands.streamInput(cat.pid);
		for (const piece of pieces) await input.send(piece);
		await input.close();
		await cat.closeStdin();
		assert.ok((await cat.wait()).stdout === pieces.join("").repeat(2));
		await assert.rejects(commands.streamInput(cat.pid).close(), { name: "NotFoundError" });
		const deaf = await commands.run("sleep 600", { background: true });
		await assert.rejects(deaf.sendStdin("x"), /stdin is closed/);
		await deaf.kill();
	});

	it("ends a command at its timeout, but not at that of one who connects", async () => {
		const [short, long] = await Promise.all(
			[4000, 0].map((timeoutMs) => commands.run("sleep 600", { background: true, timeoutMs })),
		);
		await assert.rejects(async () => (await commands.connect(long.pid, { timeoutMs: 500 })).wait(), { name: "TimeoutError" });
		await assert.rejects(short.wait(), { name: "TimeoutError" });
		await until("it has ended", async () => !(await listed(short.pid)));
		assert.equal(await long.kill(), true);
	});

	it("has terminals", async () => {
		let screen = "";
		const onData = (data: Uint8Array) => {
			screen += Buffer.from(data);
		};
		const first = await pty.create({ cols: 100, rows: 30, onData, envs: { WORD: "typed" } });
		const { pid } = first;
		await pty.sendInput(pid, bytes("echo $WORD $TERM $(stty size); sh -c 'echo $((6*7))nd; exec sleep 600'\n"));
		await until("it shows", () => screen.includes("typed xterm-256color 30 100") && screen.includes("42nd"));
		await first.disconnect();
		const second = await pty.connect(pid, { onData });
		await pty.resize(pid, { cols: 50, rows: 10 });
		await pty.sendInput(pid, bytes("\x03"));
		await until("it prompts again", () => /\^C.*\$ $/s.test(screen));
		const input = pty.streamInput(pid);
		await input.send("stty size; exit 7\n");
		await input.close();
		await assert.rejects(second.wait(), { exitCode: 7 });
		assert.match(screen, /10 50/);
		assert.equal(await pty.kill((await pty.create({ cols: 80, rows: 24, onData })).pid), true);
	});

	it("writes and reads files", async () => {
		assert.deepEqual((await files.write("new/é a.txt", "text")).path, "/home/user/new/é a.txt");
		assert.equal(await sh("cat 'new/é a.txt'"), "text");
		const names = ["/tmp/batch/deep/one", '/tmp/batch/"two"'];
		const written = await files.write(names.map((path) => ({ path, data: path })));
		assert.deepEqual(
			written.map((file) => file.path),
			names,
		);
		for (const name of names) assert.equal(await files.read(name), name);
		const large = Uint8Array.from({ length: 3 << 20 }, (_, i) => i % 251);
		for (const options of [{}, { gzip: true }, { useOctetStream: true }]) {
			await files.write("large", new Blob([large]), options);
			assert.ok(Buffer.from(await files.read("large", { format: "bytes", ...options })).equals(large));
			await files.write("large", "", options);
			assert.equal(await files.read("large"), "");
		}
		await assert.rejects(files.read("missing"), { name: "FileNotFoundError" });
		await assert.rejects(files.read("new"), { name: "InvalidArgumentError" });
		await assert.rejects(files.write("/usr/planted", "x"), /403/);
	});

	it("describes, moves and removes them", async () => {
		assert.deepEqual([await files.makeDir("tree/sub"), await files.makeDir("tree/sub")], [true, false]);
		await files.write("tree/sub/file", "12345", { metadata: { Color: "red" } });
		await assert.rejects(files.makeDir("tree/sub/file"), { name: "InvalidArgumentError" });
		await sh("chmod 640 tree/sub/file; ln -s sub/moved tree/link");
		const { modifiedTime, ...moved } = await files.rename("tree/sub/file", "tree/sub/moved");
		assert.ok(Math.abs(Date.now() - Number(modifiedTime)) < 60_000);
		const path = "/home/user/tree/sub/moved";
		assert.partialDeepStrictEqual(moved, { name: "moved", path, type: "file", size: 5, mode: 0o640, permissions: "-rw-r-----" });
		assert.deepEqual([moved.owner, moved.group, moved.metadata], ["user", "user", { color: "red" }]);
		assert.equal((await files.getInfo("tree/link")).symlinkTarget, path);
		const list = async (depth: number) => (await files.list("tree", { depth })).map((e) => `${e.name} ${e.type}`).join();
		assert.deepEqual([await list(1), await list(2)], ["link symlink,sub dir", "link symlink,sub dir,moved file"]);
		await files.write(path, "again");
		assert.equal((await files.getInfo(path)).metadata, undefined);
		await files.remove("tree");
		assert.equal(await files.exists("tree"), false);
		await assert.rejects(files.rename("tree", "other"), { name: "FileNotFoundError" });
	});

	it("watches folders", async () => {
		await files.makeDir("watched/old");
		const [flat, deep]: FilesystemEvent[][] = [[], []];
		const watches = [
			await files.watchDir("watched", (event) => void flat.push(event)),
			await files.watchDir("watched", (event) => void deep.push(event), { recursive: true, includeEntry: true }),
		];
		await sh("cd watched; echo kept > old/f; mkdir -p a/b; echo x > f; chmod 600 f; mv f g; rm g");
		await until("it sees the last", () => [flat, deep].every((events) => events.at(-1)?.type === "remove"));
		assert.equal(flat.map((e) => `${e.type} ${e.name}`).join(), "create a,create f,write f,chmod f,rename f,create g,remove g");
		assert.equal(deep.find((e) => e.name === "old/f" && e.type === "write")?.entry?.size, 5);
		assert.ok(deep.some((e) => e.name === "a/b"));
		await Promise.all(watches.map((watch) => watch.stop()));
		for (const [path, name] of Object.entries({ missing: "FileNotFoundError", "watched/old/f": "InvalidArgumentError" })) {
			await assert.rejects(
				files.watchDir(path, () => {}),
				{ name },
			);
		}
	});

	it("signs URLs for one path, operation and user, and for a time", async () => {
		const post = (url: string) => {
			const body = new FormData();
			body.append("file", new Blob(["<p>signed"]), "from/form");
			return fetch(url, { method: "POST", body });
		};
		const upload = await box.uploadUrl("signed", { useSignatureExpiration: 60 });
		assert.equal((await post(upload)).status, 200);
		assert.equal((await post(await box.uploadUrl())).status, 200);
		assert.equal(await files.read("from/form"), "<p>signed");
		const url = await box.downloadUrl("signed");
		const reply = await fetch(url);
		assert.deepEqual([await reply.text(), reply.headers.get("content-type")], ["<p>signed", "application/octet-stream"]);
		const lasting = await box.downloadUrl("signed", { useSignatureExpiration: 60 });
		assert.equal((await fetch(lasting)).status, 200);
		for (const forged of [upload, url.replace("path=signed", "path=from/form"), `${url}&username=root`, `${lasting}0`]) {
			assert.equal((await fetch(forged)).status, 401, forged);
		}
		assert.equal((await post(url)).status, 401);
		const old = await fetch(await box.downloadUrl("signed", { useSignatureExpiration: -5 }));
		assert.deepEqual([old.status, await old.json()], [401, { code: 401, message: "signature is already expired" }]);
	});

	it("is known to have gone once it is killed", async () => {
		const doomed = await Sandbox.create();
		const command = await doomed.commands.run("sleep 600", { background: true });
		const { promise: watchEnded, resolve: onExit } = Promise.withResolvers<Error | undefined>();
		await doomed.files.watchDir("/tmp", () => {}, { onExit });
		assert.equal(await doomed.isRunning(), true);
		await doomed.kill();
		assert.equal(await doomed.isRunning(), false);
		const gone = { name: "SandboxNotRunningError" };
		await assert.rejects(command.wait(), gone);
		assert.equal((await watchEnded)?.name, gone.name);
		await assert.rejects(doomed.commands.run("true"), gone);
		await assert.rejects(doomed.files.read("file"), gone);
		await assert.rejects(doomed.files.list("."), gone);
	});
});
