// Runs code with npm's @e2b/code-interpreter.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox } from "@e2b/code-interpreter";

for (const name of ["E2B_API_URL", "E2B_SANDBOX_URL", "E2B_API_KEY"]) assert.ok(process.env[name], name);

const box = await Sandbox.create({ envs: { OF_BOX: "box" } });

/** Returns a way to run code that must succeed, in a new context. */
async function fresh(language = "python", cwd?: string) {
	const context = await box.createCodeContext({ language, cwd });
	const run = async (code: string, envs?: Record<string, string>) => {
		const execution = await box.runCode(code, { context, envs });
		assert.equal(execution.error, undefined);
		return execution;
	};
	return { context, run };
}

describe("the interpreter", { concurrency: true }, () => {
	after(() => box.kill());

	it("draws charts, with their data", async () => {
		const { run } = await fresh();
		await run("import datetime, numpy as np, matplotlib.pyplot as plt");
		const chart = async (code: string): Promise<any> => {
			const { results } = await run(`${code}\nplt.show()`);
			assert.deepEqual(results.map((result) => [result.isMainResult, result.png?.slice(0, 5)]), [[false, "iVBOR"]]);
			return results[0].chart;
		};
		const line = await chart("plt.plot([datetime.date(2020, 1, d) for d in (1, 2, 3)], [1, 10, 100]); plt.yscale('log'); plt.title('T'); plt.ylabel('Mass (kg)')");
		assert.deepEqual([line.type, line.title, line.x_scale, line.y_scale, line.x_label, line.y_unit], ["line", "T", "datetime", "log", null, "kg"]);
		assert.deepEqual(line.elements, [{ label: "Line 0", points: [["2020-01-01", 1], ["2020-01-02", 10], ["2020-01-03", 100]] }]);
		const { type, title, elements } = await chart(`
			figure, ((a, b, c), (d, e, f)) = plt.subplots(2, 3); figure.suptitle('All')
			a.scatter(np.array([1, 2]), [3, 4], label='dots')
			b.barh(['x', 'y'], [5, 6]); b.set_xlabel('Size [m]')
			c.pie([1, 3], labels=['p', 'q'])
			d.boxplot([[1, 2, 3, 4, 100], [5, 6, 7, 8, 9]], patch_artist=True)
			e.plot(['u', 'v', 'w'], [1, 2, 3])
			f.imshow([[1]])`.replace(/^\t+/gm, ""));
		const [dots, bars, pie, boxes, words, picture] = elements;
		assert.deepEqual([type, title, words.x_scale, words.y_scale, picture.type], ["superchart", "All", "categorical", "linear", "unknown"]);
		assert.deepEqual([dots.type, dots.elements], ["scatter", [{ label: "dots", points: [[1, 3], [2, 4]] }]]);
		assert.deepEqual([bars.type, bars.y_unit, bars.elements[1]], ["bar", "m", { label: "y", group: "Group 0", value: 6 }]);
		assert.deepEqual([pie.type, pie.elements[1]], ["pie", { label: "q", angle: 270, radius: 1 }]);
		assert.deepEqual([boxes.type, boxes.elements[0]], ["box_and_whisker", { label: "1", min: 1, first_quartile: 2, median: 3, third_quartile: 4, max: 4, outliers: [100] }]);
		assert.equal(boxes.elements[1].median, 7);
	});

	it("gives each form of a value", async () => {
		const { run } = await fresh();
		const first = async (code: string) => (await run(code)).results[0];
		const table = await first("import pandas as pd, numpy as np\npd.DataFrame({'a': [0.1234567890123, None], 't': pd.to_datetime(['2020-01-02', None])})");
		assert.deepEqual(table.data, { a: [0.1234567890123, null], t: ["2020-01-02T00:00:00", null] });
		assert.match(table.html ?? "", /<table/);
		assert.deepEqual((await first("pd.DataFrame({'n': range(2000)})")).data, { n: [...Array(2000).keys()] });
		assert.deepEqual((await first("{'a': np.arange(2), 1: float('nan')}")).json, { a: [0, 1], 1: null });
		assert.equal((await first("'x' * 100_000")).text, "x".repeat(100_000));
		const rich = await first(`class Rich:
  def _repr_javascript_(self): return 'js'
  def _repr_latex_(self): return '$x$'
  def _repr_mimebundle_(self, **_): return {'text/markdown': '# m', 'image/png': 'AAEC'}
display(Rich())`);
		assert.deepEqual([rich.isMainResult, rich.javascript, rich.latex, rich.markdown, rich.png], [false, "js", "$x$", "# m", "AAEC"]);
		assert.match((await first("from PIL import Image\nImage.new('RGB', (2, 2)).save('dot.png')")).png ?? "", /^iVBOR/);
	});

	it("keeps Python's variables, counts, and streams", async () => {
		assert.equal((await box.runCode("\n    x = 6\n    if x:\n        x += 1\n")).executionCount, 1);
		const seen: string[] = [];
		const execution = await box.runCode("import sys; print('out'); print('err', file=sys.stderr); x * 6", {
			onStdout: ({ line }) => seen.push(line),
			onResult: ({ text }) => seen.push(`${text}`),
		});
		assert.deepEqual([execution.text, execution.executionCount, seen], ["42", 2, ["out\n", "42"]]);
		assert.deepEqual(execution.logs, { stdout: ["out\n"], stderr: ["err\n"] });
		const { error } = await box.runCode("1 / 0");
		assert.deepEqual([error?.name, error?.value], ["ZeroDivisionError", "division by zero"]);
		assert.match(error?.traceback ?? "", /1 \/ 0/);
		await assert.rejects(box.runCode("import time; time.sleep(600)", { timeoutMs: 500 }), { name: "TimeoutError" });
		assert.equal((await box.runCode("x")).text, "7");
	});

	it("runs JavaScript and TypeScript", async () => {
		await box.runCode("import path from 'node:path'; const n = await Promise.resolve(6)", { language: "js" });
		const { results, logs } = await box.runCode("console.log(path.sep); ({ n })", { language: "javascript" });
		assert.deepEqual([results[0].json, logs.stdout], [{ n: 6 }, ["/\n"]]);
		assert.equal((await box.runCode("const m: number = 7; m * 6", { language: "ts" })).text, "42");
		assert.equal((await box.runCode("null.x", { language: "js" })).error?.name, "TypeError");
	});

	it("keeps bash's state, also through a timeout", async () => {
		const { context, run } = await fresh("bash");
		await run("declare -A m=([k]='é # \\'); f() { echo \"$1\"; }\ncd /tmp # end");
		assert.equal((await box.runCode("(exit 3)", { context })).error?.value, "3");
		for (const code of ["sleep 600; m=lost", "while :; do :; done"]) await assert.rejects(box.runCode(code, { context, timeoutMs: 2000 }), { name: "TimeoutError" });
		assert.ok((await box.runCode("if then", { context })).error);
		const execution = await run('cat; f "${m[k]} $PWD ${#m[@]}"');
		assert.deepEqual([execution.logs.stdout, execution.executionCount], [["é # \\ /tmp 1\n"], 6]);
		await box.restartCodeContext(context);
		assert.deepEqual((await run("echo $PWD ${#m[@]}")).logs.stdout, ["/home/user 0\n"]);
	});

	it("has variables for one call", async () => {
		for (const [language, code] of [
			["python", "import os; print(os.environ['OF_BOX'], os.getenv('ONCE', 'none'))"],
			["js", "console.log(process.env.OF_BOX, process.env.ONCE ?? 'none')"],
			["bash", "sh -c 'echo $OF_BOX ${ONCE-none}'"],
		]) {
			const { run } = await fresh(language);
			assert.equal((await run(code, { OF_BOX: "call", ONCE: "it's" })).logs.stdout.join(""), "call it's\n");
			assert.equal((await run(code)).logs.stdout.join(""), "box none\n");
		}
	});

	it("makes, lists, restarts and removes contexts", async () => {
		const { context, run } = await fresh("python", "/tmp");
		assert.equal((await run("import os; mine = 1; os.getcwd()")).text, "/tmp");
		const listed = await box.listCodeContexts();
		assert.deepEqual(listed.slice(0, 2).map(({ language, cwd }) => language + cwd), ["python/home/user", "javascript/home/user"]);
		assert.deepEqual(listed.find(({ id }) => id === context.id), { id: context.id, language: "python", cwd: "/tmp" });
		await box.restartCodeContext(context);
		assert.equal((await box.runCode("mine", { context })).error?.name, "NameError");
		await box.removeCodeContext(context);
		for (const call of [() => run("1"), () => box.restartCodeContext(context), () => box.removeCodeContext(context)]) await assert.rejects(call, { name: "NotFoundError" });
	});

	it("keeps variables through a pause, and tells of a kill", async (t) => {
		const own = await Sandbox.create();
		t.after(() => own.kill());
		const during = (act: () => Promise<unknown>) => own.runCode("import time; x = 5; print(x); time.sleep(600)", { onStdout: act, timeoutMs: 60_000 });
		await assert.rejects(during(() => own.pause()), /killed while/);
		await assert.rejects(own.runCode("x"), { name: "TimeoutError" });
		await sleep(300);
		assert.match(execFileSync("hutch", ["ls"], { encoding: "utf8" }), new RegExp(`${own.sandboxId}.*asleep`));
		await own.connect();
		assert.equal((await own.runCode("x")).text, "5");
		await assert.rejects(during(() => own.kill()), /killed while/);
	});
});
