// Runs the calls of one JavaScript context, on Node or Bun. protocol.go describes what it reads and writes.
"use strict";

const fs = require("node:fs");
const modules = require("node:module");
const util = require("node:util");
const vm = require("node:vm");

const [REQUESTS, STDOUT, STDERR] = [3, 4, 5];
/** How many milliseconds a call waits for work that it did not await. */
const PATIENCE = 1000;
/** @type {any} */
const shared = globalThis;
const { Bun } = shared;

/** @typedef {[kind: string, value?: string | Uint8Array][]} Fields */
/** @typedef {{nonce: string, code: string, typescript: boolean, env: Record<string, string>}} Request */

let nonce = "";
let count = 0;
/** Ends the wait for the call that runs. @type {((error: unknown) => void) | undefined} */
let abandon;

/** @param {Fields} fields */
function send(fields, to = STDOUT) {
  writeAll(to, Buffer.concat(fields.flatMap(([kind, value = ""]) => [Buffer.from(`\0${nonce}${kind}\0`), Buffer.from(value)])));
}

/** @param {number} to @param {Uint8Array} data */
function writeAll(to, data) {
  for (let sent = 0; sent < data.length; ) {
    try {
      sent += fs.writeSync(to, data, sent);
    } catch (error) {
      if (/** @type {NodeJS.ErrnoException} */ (error).code !== "EAGAIN") throw error;
    }
  }
}

/** @param {unknown} value */
function show(value, main = false) {
  /** @type {Fields} */
  const fields = [[main ? "M" : "D"]];
  const magic = value instanceof Uint8Array ? Buffer.from(value.subarray(0, 3)).toString("hex") : "";
  if (value instanceof Uint8Array && (magic === "89504e" || magic === "ffd8ff")) {
    fields.push([magic === "89504e" ? "p" : "j", value]);
  } else {
    fields.push(["t", util.inspect(value, { depth: 4 })]);
  }
  if (Array.isArray(value) || value?.constructor === Object) {
    try {
      fields.push(["o", JSON.stringify(value)]);
    } catch {
      // With a cycle or a BigInt, the text is all there is.
    }
  }
  send([...fields, ["O"]]);
}

/** Runs step so that SIGINT can stop an endless loop in it. @param {() => unknown} step */
function breakable(step) {
  shared.__hutch.step = step;
  return vm.runInThisContext("__hutch.step()", { breakOnSigint: true, displayErrors: false });
}

/** Throws a SyntaxError with the line and a caret. @param {string} code */
function parse(code, filename = "") {
  new vm.Script(`(async () => {\n${code}\n})`, { filename, lineOffset: -1 });
}

/** Makes a script of a module, on the same lines. @param {string} code */
function withoutImports(code) {
  const statement = /(?<=^|;)[ \t]*(?:import\s*(?:([\w$\s,{}*]+?)\s*from\s*)?(["'][^"'\n]+["'])(?:\s*with\s*(\{[^}]*\}))?|export\s+(?:default\s+|\{[^}]*\})?)/gm;
  for (let found; (found = statement.exec(code)); ) {
    const [whole, names = "", from, attributes = "{}"] = found;
    const before = code.slice(0, found.index);
    try {
      parse(before + "\n;");
    } catch {
      continue; // it is inside a string or a comment
    }
    const loaded = `await __hutch.load(${from}, {with: ${attributes}})`;
    const bindings = [
      names.match(/^[\w$]+/)?.[0].replace(/.+/, "{default: $&}"),
      names.match(/\*\s*as\s+([\w$]+)/)?.[1],
      names.match(/\{[^}]*\}/)?.[0].replace(/\s+as\s+/g, ": "),
    ].filter(Boolean);
    const script = from ? bindings.map((binding) => `const ${binding} = ${loaded};`).join("") || `void ${loaded};` : "";
    const done = before + script.replaceAll("\n", " ") + whole.replace(/[^\n]/g, "");
    code = done + code.slice(found.index + whole.length);
    statement.lastIndex = done.length;
  }
  return code;
}

/** The inspector's scripts have no import(). @param {string} code */
function withoutImportCalls(code) {
  return code.replace(/(?<![.\w$])import(?=\s*\()/g, (word, at) => {
    try {
      parse(code.slice(0, at) + "@" + code.slice(at));
      return word; // only a string or a comment can hold an @
    } catch {
      return "__hutch.load";
    }
  });
}

/** @param {string} code */
function withoutTypes(code) {
  if (!modules.stripTypeScriptTypes) throw new Error(`TypeScript needs Node 22.13 or Bun, and this is Node ${process.version}`);
  const { emitWarning } = process;
  process.emitWarning = () => {}; // that it is experimental is no news about the user's code
  try {
    return modules.stripTypeScriptTypes(code);
  } catch (error) {
    if (/** @type {NodeJS.ErrnoException} */ (error).code !== "ERR_UNSUPPORTED_TYPESCRIPT_SYNTAX") throw error;
    return modules.stripTypeScriptTypes(code, { mode: "transform" }); // enums; it moves lines
  } finally {
    process.emitWarning = emitWarning;
  }
}

/** @type {import("node:inspector").Session | undefined} */
let session;

/**
 * Only V8's inspector has the console's rules: top-level await, and let and const that may be declared again.
 * @param {Request} request @param {string} name
 */
function evaluateOnNode({ code, typescript }, name) {
  if (!session) (session = new (require("node:inspector").Session)()).connect();
  const inspector = session;
  code = withoutImports(typescript ? withoutTypes(code) : code);
  parse(code, name);
  code = withoutImportCalls(code);
  const options = { expression: `${code}\n//# sourceURL=${name}`, replMode: true, awaitPromise: true, objectGroup: name };
  return new Promise((resolve, reject) =>
    breakable(() =>
      inspector.post("Runtime.evaluate", options, (failure, /** @type {any} */ answer) => {
        if (failure) return reject(interruption());
        const { objectId, unserializableValue, value } = answer.exceptionDetails?.exception ?? answer.result;
        const settle = answer.exceptionDetails ? reject : resolve;
        if (!objectId) return settle(unserializableValue ? vm.runInThisContext(unserializableValue) : value);
        shared.__hutch.settle = settle;
        inspector.post("Runtime.callFunctionOn", { objectId, functionDeclaration: "function () { 'use strict'; __hutch.settle(this) }" });
        inspector.post("Runtime.releaseObjectGroup", { objectGroup: name });
      }),
    ),
  );
}

/** @param {Request} request @param {string} filename */
async function evaluateOnBun({ code, typescript }, filename) {
  const script = new Bun.Transpiler({ loader: typescript ? "ts" : "js", target: "browser", replMode: true }).transformSync(code);
  const options = { filename, breakOnSigint: true, importModuleDynamically: shared.__hutch.load };
  return (await vm.runInThisContext(script, options))?.value;
}

function interruption() {
  return Object.assign(new Error("the code was interrupted"), { name: "Interrupt", stack: "" });
}

/** @param {any} error @returns {Fields} */
function describe(error) {
  if (error?.code === "ERR_SCRIPT_EXECUTION_INTERRUPTED") error = interruption();
  if (Bun && error?.errors?.[0]?.name === "BuildMessage") error = error.errors[0];
  if (error?.name === "BuildMessage" && error.position) {
    const { line, column, lineText } = error.position;
    const stack = `call-${count}:${line}\n${lineText}\n${"^".padStart(column)}\n\nSyntaxError: ${error.message}`;
    error = { name: "SyntaxError", message: error.message, stack };
  }
  if (typeof error?.message !== "string") return [["N", "Error"], ["V", util.inspect(error)], ["S", "1"]];
  const ours = /^\s+at (?!.*call-\d+|.*\/.*:\d+:\d+)|^\s+at .*(node:|\[eval\]|%5Beval%5D)/;
  const lines = String(error.stack ?? "").split("\n");
  if (error.message && lines[0] === error.name) lines[0] += `: ${error.message}`; // Bun sometimes leaves it out
  const trace = lines.filter((line) => !ours.test(line)).join("\n");
  return [["N", String(error.name)], ["V", error.message], ["T", trace], ["S", error.name === "Interrupt" ? "130" : "1"]];
}

/** The stream of requests, whose hold on the event loop is no work of the code's. @type {any} */
let requests;
/** On Bun, those that the call has started. @type {Set<any>} */
const timers = new Set();
/** Whether the last call left work pending. */
let leftOver = false;
/** Ends a wait that an error has cut short. @type {(() => void) | undefined} */
let stopDraining;

/** Tells whether the event loop runs out of work within a time. @param {number} ms @returns {Promise<boolean>} */
function drains(ms) {
  return new Promise((resolve) => {
    const end = (/** @type {boolean} */ drained) => {
      stopDraining = undefined;
      clearTimeout(timer);
      process.off("beforeExit", onDrain);
      requests.ref();
      setImmediate(resolve, drained);
    };
    const onDrain = () => end(true);
    const timer = setTimeout(end, ms, false).unref();
    stopDraining = () => end(false);
    process.on("beforeExit", onDrain);
    requests.unref();
  });
}

/**
 * Waits briefly for what the call has started, and tells whether it ended. The loop never drains beside an
 * earlier call's server, so then only the number of resources can tell.
 * @param {number | undefined} earlier how many there were before the call, if work was pending
 */
async function settles(earlier) {
  if (earlier === undefined) return !(leftOver = !(await drains(PATIENCE)));
  const deadline = Date.now() + PATIENCE;
  do await drains(2);
  while (abandon && process.getActiveResourcesInfo().length > earlier && Date.now() < deadline);
  return process.getActiveResourcesInfo().length <= earlier;
}

async function settlesOnBun() {
  const deadline = Date.now() + PATIENCE;
  for (let calm = 0; calm < 2; calm = timers.size ? 0 : calm + 1) {
    if (!abandon || Date.now() > deadline) return false;
    await Bun.sleep(5); // time for a file to be read
    for (const timer of timers) if (timer._destroyed || !timer.hasRef()) timers.delete(timer);
  }
  return true;
}

/** Waits for work, unless an interrupt or an uncaught error comes first. @template T @param {() => Promise<T>} work @returns {Promise<T>} */
function watched(work) {
  return new Promise((resolve, reject) => {
    abandon = reject;
    work().then(resolve, reject);
  });
}

/** @param {Request} request */
async function call(request) {
  const earlier = !Bun && leftOver && !(await drains(2)) ? process.getActiveResourcesInfo().length : undefined;
  nonce = request.nonce;
  const before = Object.keys(request.env).map((name) => /** @type {const} */ ([name, process.env[name]]));
  Object.assign(process.env, request.env);
  send([["B"]], STDERR);
  send([["B"]]);
  /** @type {Fields} */
  let failure = [];
  try {
    const value = await watched(() => (Bun ? evaluateOnBun : evaluateOnNode)(request, `call-${++count}`));
    if (value !== undefined) show(value, true);
    if (!(await watched(() => (Bun ? settlesOnBun() : settles(earlier))))) console.error("[work is still pending, and what it prints between calls is dropped: await it to see all]");
  } catch (error) {
    failure = describe(error);
    leftOver = true; // it may have
  }
  abandon = undefined;
  stopDraining?.();
  timers.clear();
  await new Promise(setImmediate); // for what is already due to print
  for (const [name, value] of before) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
  send([["E"]], STDERR);
  send([...failure, ["C", String(count)], ["E"]]);
}

/** Output that waits in a queue would come after the end mark, or fill the memory. Bun's console even drops it. */
function unbufferOutput() {
  for (const [name, fd] of Object.entries({ stdout: 1, stderr: 2 })) {
    const write = (/** @type {string | Uint8Array} */ data, /** @type {any[]} */ ...rest) => {
      const encoding = Buffer.isEncoding(rest[0]) ? rest[0] : "utf8";
      writeAll(fd, typeof data === "string" ? Buffer.from(data, encoding) : data);
      if (typeof rest.at(-1) === "function") process.nextTick(rest.at(-1));
      return true;
    };
    // In place of the stream's own method, which an interrupt in mid-write would leave waiting for good.
    const stream = Object.assign(new (require("node:stream").Writable)(), { fd, write });
    Object.defineProperty(process, name, { value: stream });
  }
  shared.console = new console.Console(process.stdout, process.stderr);
}

/** Bun lists no resources, and after a beforeExit it dies of any uncaught error. So there, timers are all that is known. */
function trackTimers() {
  for (const name of ["setTimeout", "setInterval"]) {
    shared[name] = new Proxy(shared[name], {
      apply(start, self, args) {
        const timer = Reflect.apply(start, self, args);
        if (abandon) timers.add(timer);
        return timer;
      },
    });
  }
}

async function main() {
  delete process.env.HUTCH_KERNEL;
  shared.require = modules.createRequire(process.cwd() + "/");
  shared.display = (/** @type {unknown[]} */ ...values) => values.forEach((value) => show(value));
  shared.__hutch = {
    load: (/** @type {string} */ name, /** @type {ImportCallOptions} */ options) =>
      Bun ? import(Bun.resolveSync(name, process.cwd())) : import(name, options),
  };
  unbufferOutput();
  process.on("SIGINT", () => abandon?.(interruption()));
  for (const event of ["uncaughtException", "unhandledRejection"]) process.on(event, (error) => (abandon ?? console.error)(error));

  if (Bun) trackTimers();
  requests = Bun ? Bun.file(REQUESTS).stream() : new (require("node:net").Socket)({ fd: REQUESTS, writable: false });
  const decoder = new TextDecoder();
  let rest = "";
  for await (const piece of requests) {
    const lines = (rest + decoder.decode(piece, { stream: true })).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines.filter(Boolean)) {
      let request;
      try {
        request = JSON.parse(line);
      } catch {
        continue; // its caller went away in mid-line
      }
      await call(request);
    }
  }
}

main();
