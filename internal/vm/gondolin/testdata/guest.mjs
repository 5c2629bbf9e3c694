// Stands in for QEMU and the daemon in Gondolin's image, which is a download. It speaks the package's own protocol,
// and has one command: that prints its arguments and the digest of the file that was written, then copies stdin.
import { createHash } from "node:crypto";
import { connect } from "node:net";
import { pathToFileURL } from "node:url";

/** @typedef {{t: string, id: number, p: {path: string, cmd: string, argv: string[], data: Buffer, eof?: boolean}}} Message */

const [protocol, ...args] = process.argv.slice(2);
if (args[0] === "--version") process.exit(0);
const { FrameReader, decodeMessage, encodeFrame } = await import(pathToFileURL(protocol).href);
const port = connect(/path=([^,]*)/.exec(args.find((arg) => arg.includes("id=virtiocon0")) ?? "")?.[1] ?? "");
const frames = new FrameReader();
const digest = createHash("sha256");
let written = "";

/** @param {Message} message */
function obey({ t, id, p }) {
	/** @type {(type: string, payload: object) => void} */
	const send = (type, payload) => void port.write(encodeFrame({ v: 1, t: type, id, p: payload }));
	if (t === "file_write_request") written = p.path;
	if (t === "file_write_data") {
		digest.update(p.data);
		if (p.eof) send("file_write_done", {});
	}
	if (t === "exec_request") {
		const report = JSON.stringify({ written, digest: digest.digest("hex"), command: [p.cmd, ...p.argv] });
		send("exec_output", { stream: "stdout", data: Buffer.from(`${report}\n`) });
		send("exec_output", { stream: "stderr", data: Buffer.from("from the init\n") });
		send("stdin_window", { stdin: 1 << 16 });
	}
	if (t === "stdin_data") {
		send("exec_output", { stream: "stdout", data: p.data });
		send("stdin_window", { stdin: p.data.length });
	}
}

console.log("on the console");
port.on("data", (chunk) => frames.push(chunk, (/** @type {Buffer} */ frame) => obey(decodeMessage(frame))));
