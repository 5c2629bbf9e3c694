// Drives the life of sandboxes with npm's e2b. Every host is behind the test's own proxy, which answers "reached".
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { get } from "node:http";
import { describe, it, type TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { ALL_TRAFFIC, Sandbox, type SandboxListOpts, type SandboxOpts } from "e2b";

for (const name of ["E2B_API_URL", "E2B_SANDBOX_URL", "E2B_API_KEY"]) assert.ok(process.env[name], name);

async function create(t: TestContext, options: SandboxOpts = {}) {
	const box = await Sandbox.create(options);
	t.after(() => box.kill());
	return box;
}

async function until(what: string, holds: () => unknown) {
	for (const end = Date.now() + 90_000; !(await holds()); await sleep(25)) assert.ok(Date.now() < end, `never: ${what}`);
}

const sh = async (box: Sandbox, script: string, user?: string) => (await box.commands.run(script, { user })).stdout.trim();
const state = async (box: Sandbox) => (await box.getInfo()).state;
const secondsLeft = async (box: Sandbox) => ((await box.getInfo()).endAt.getTime() - Date.now()) / 1000;
const about = (got: number, want: number) => assert.ok(got <= want && got > want - 20, `${got} is not about ${want}`);
const line = (box: Sandbox) => execFileSync("hutch", ["ls"], { encoding: "utf8" }).split("\n").find((text) => text.includes(box.sandboxId)) ?? "";

/** Asks the server for getHost(8000), since not every resolver knows *.localhost. */
function visit(box: Sandbox, token = box.trafficAccessToken ?? "") {
	const headers = { host: box.getHost(8000), "e2b-traffic-access-token": token };
	return new Promise<number | undefined>((resolve, reject) => {
		get(`${process.env.E2B_API_URL}/`, { headers }, (response) => resolve(response.resume().statusCode)).on("error", reject);
	});
}

async function serve(box: Sandbox) {
	await (await box.commands.run("python3 -m http.server 8000", { background: true, timeoutMs: 0 })).disconnect();
	await until("it serves", async () => (await visit(box)) === 200);
}

describe("sandboxes", { concurrency: 3 }, () => {
	it("are made, described, joined and killed", async (t) => {
		const box = await create(t, { metadata: { who: "ada" }, envs: { WORD: "a b" } });
		const info = await box.getInfo();
		assert.deepEqual([info.templateId, info.state, info.metadata], ["base", "running", { who: "ada" }]);
		assert.deepEqual(info.lifecycle, { onTimeout: "kill", autoResume: false });
		assert.ok(info.cpuCount >= 1 && info.memoryMB > 0);
		assert.equal(info.endAt.getTime() - info.startedAt.getTime(), 300_000);
		await box.setTimeout(100_000);
		const again = await Sandbox.connect(box.sandboxId, { timeoutMs: 1000 });
		about(await secondsLeft(box), 100);
		await box.connect({ timeoutMs: 900_000 });
		about(await secondsLeft(box), 900);
		assert.equal(await sh(again, "echo $WORD $E2B_SANDBOX $E2B_SANDBOX_ID"), `a b true ${box.sandboxId}`);

		const waiting = await box.commands.run("sleep 600", { background: true });
		assert.equal(await box.kill(), true);
		await assert.rejects(waiting.wait());
		assert.deepEqual([await box.isRunning(), await box.kill()], [false, false]);
		for (const call of [() => box.getInfo(), () => box.connect(), () => box.setTimeout(1000), () => box.pause(), () => box.getMetrics(), () => box.fork()]) {
			await assert.rejects(call, { name: "SandboxNotFoundError" });
		}
		await assert.rejects(Sandbox.create({ apiKey: "e2b_0123" }), { name: "AuthenticationError" });
		await assert.rejects(Sandbox.create("absent"), /404.*template 'absent' not found/);
	});

	it("are listed by page and by filter", async (t) => {
		const metadata = { "a b": "c&d=%+é" };
		const boxes = [];
		for (const n of ["0", "1", "2"]) boxes.push(await create(t, { metadata: { ...metadata, n } }));
		const pages = async ({ query, ...rest }: SandboxListOpts) => {
			const found = [];
			for (const list = Sandbox.list({ ...rest, query: { metadata, ...query } }); list.hasNext; ) {
				found.push((await list.nextItems()).map((info) => info.metadata.n).join(""));
			}
			return found.join(" ");
		};
		await boxes[0].pause();
		assert.equal(await pages({ limit: 2 }), "21 0");
		assert.equal(await pages({ limit: 1, order: "asc" }), "0 1 2");
		assert.equal(await pages({ query: { state: ["paused"] } }), "0");
		assert.equal(await pages({ query: { state: ["running"], template: "base" } }), "21");
		assert.equal(await pages({ query: { template: "other" } }), "");
		assert.equal(await pages({ query: { metadata: { ...metadata, n: "1" } } }), "1");
		assert.equal(await pages({ query: { startedAfter: (await boxes[2].getInfo()).startedAt } }), "2");
	});

	it("end or pause when their time is up", async (t) => {
		const ends = await create(t, { timeoutMs: 1000 });
		const pauses = await create(t, { timeoutMs: 1000, lifecycle: { onTimeout: "pause" } });
		const resumes = await create(t, { lifecycle: { onTimeout: "pause", autoResume: true } });
		await serve(resumes);
		for (const use of [() => visit(resumes), async () => Number(await sh(resumes, "echo 200"))]) {
			await resumes.setTimeout(0);
			await until("it is paused", async () => (await state(resumes)) === "paused");
			assert.deepEqual([await use(), await state(resumes)], [200, "running"]);
		}
		await until("the others' time is up", async () => !(await ends.isRunning()) && !(await pauses.isRunning()));
		await assert.rejects(ends.getInfo(), { name: "SandboxNotFoundError" });
		assert.equal(await state(pauses), "paused");
	});

	it("pause with their processes, or with only their files", async (t) => {
		const box = await create(t);
		await box.files.write("kept", "text");
		await serve(box);
		const joined = await box.commands.run("sleep 600", { background: true, timeoutMs: 0 });
		assert.deepEqual([await box.pause(), await box.pause(), await box.isRunning(), await state(box)], [true, false, false, "paused"]);
		await joined.disconnect();
		await assert.rejects(sh(box, "true"));
		await assert.rejects(box.fork(), /409/);
		assert.notEqual(await visit(box), 200);
		assert.match(line(box), /asleep/);
		await box.connect();
		assert.deepEqual([await visit(box), (await box.commands.list()).length], [200, 2]);

		await box.pause({ mode: "filesystem" });
		assert.match(line(box), /stopped/);
		await box.connect();
		assert.deepEqual([await box.files.read("kept"), await box.commands.list()], ["text", []]);
		await (await box.commands.run("sleep 600", { background: true })).disconnect();
		await box.pause();
		await box.connect({ onResume: "reboot" });
		assert.deepEqual(await box.commands.list(), []);
	});

	it("show a port only for their own token, and have metrics", async (t) => {
		const [box, other] = [await create(t), await create(t)];
		await serve(box);
		assert.deepEqual([await visit(box, ""), await visit(box, other.trafficAccessToken)], [401, 401]);
		await until("it is measured", async () => (await box.getMetrics()).some((point) => point.memUsed > 1e6));
		const [point] = await box.getMetrics({ start: new Date(Date.now() - 60_000), end: new Date(Date.now() + 1000) });
		assert.ok(point.cpuCount >= 1 && point.cpuUsedPct >= 0 && point.memTotal > point.memUsed && point.diskTotal > point.diskUsed, JSON.stringify(point));
		assert.deepEqual(await box.getMetrics({ start: new Date(1000), end: new Date(2000) }), []);
	});

	it("are made from snapshots", async (t) => {
		const box = await create(t, { envs: { A: "old" } });
		await box.files.write("file", "first");
		const [plain, named] = [await box.createSnapshot(), await box.createSnapshot({ name: "team/mine" })];
		assert.deepEqual([plain.names, named], [[], { snapshotId: "team/mine:default", names: ["team/mine:default"] }]);
		await box.files.write("file", "second");
		await box.createSnapshot({ name: "team/mine" });
		const list = box.listSnapshots({ limit: 1 });
		assert.deepEqual([await list.nextItems(), await list.nextItems(), list.hasNext], [[named], [plain], false]);
		assert.deepEqual(await Sandbox.listSnapshots({ name: "team/mine" }).nextItems(), [named]);
		await box.kill();
		for (const [template, want] of [[plain.snapshotId, "first old new"], ["team/mine", "second old new"]]) {
			const made = await create(t, { template, envs: { B: "new" } });
			assert.deepEqual([await Sandbox.deleteSnapshot(template), await Sandbox.deleteSnapshot(template)], [true, false]);
			assert.equal(await sh(made, "echo $(cat file) $A $B"), want);
		}
	});

	it("fork", async (t) => {
		const box = await create(t);
		await box.files.write("file", "shared");
		const [one, two] = await box.fork({ count: 2, timeoutMs: 60_000 });
		assert.ok(one instanceof Sandbox && two instanceof Sandbox, `${one} ${two}`);
		t.after(() => Promise.all([one.kill(), two.kill()]));
		await one.files.write("file", "own");
		assert.deepEqual(await Promise.all([box, one, two].map((each) => each.files.read("file"))), ["shared", "own", "shared"]);
		about(await secondsLeft(two), 60);
	});

	it("reach what their rules allow", async (t) => {
		const reached = (box: Sandbox) => sh(box, "for h in a b; do curl -sm 10 https://$h.test/ | grep -qx reached && printf $h; done; true");
		const onlyA = { allowOut: ["a.test"], denyOut: [ALL_TRAFFIC] };
		assert.equal(await reached(await create(t)), "ab");
		assert.equal(await reached(await create(t, { allowInternetAccess: false })), "");
		const box = await create(t, { network: onlyA });
		assert.deepEqual([await reached(box), (await box.getInfo()).network?.allowOut], ["a", ["a.test"]]);
		const { pid } = await box.commands.run("sleep 600", { background: true });
		for (const [rules, want] of [[{}, "ab"], [{ denyOut: ["a.test"] }, "b"], [{ denyOut: [ALL_TRAFFIC] }, ""], [onlyA, "a"], [{ allowInternetAccess: false }, ""]] as const) {
			await box.updateNetwork(rules);
			assert.equal(await reached(box), want, JSON.stringify(rules));
		}
		await box.updateNetwork({ rules: { "a.test": [{ transform: { headers: { "X-Say": "ok" } } }] } });
		assert.equal(await sh(box, "curl -sm 10 https://a.test/"), "reachedok");
		assert.equal(await box.commands.kill(pid), true);
	});

	it("keep the host's tools on a login shell's PATH", async (t) => {
		const box = await create(t);
		for (const user of ["user", "root"]) assert.equal(await sh(box, "node -p process.execPath; awk 'BEGIN {print 1}'", user), `${process.execPath}\n1`);
	});
});
