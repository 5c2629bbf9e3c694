// Boots one machine of Gondolin's, and runs hutch's init in it with this process's stdin and stdout.
// Descriptor 3 is the program. Paths are relative, since the working folder's may be too long for a socket.
import { createReadStream, writeSync } from "node:fs";
import { pathToFileURL } from "node:url";

/**
 * @typedef {object} Orders
 * @property {string} library the package's main file
 * @property {string} qemu
 * @property {string} accelerator
 * @property {number} cpus
 * @property {number} mebibytes
 * @property {string[]} args those of the program
 */

const programFile = "/run/hutch";
// Gondolin's init mounts no cgroups. Without them, a watcher holds the limits.
const launch = `mount -t cgroup2 cgroup2 /sys/fs/cgroup 2>/dev/null; chmod 755 "$0" && exec "$0" "$@"`;
// Gondolin queues stdin with no back-pressure, and ends the command when the queue is full. The line's own windows are far smaller.
const queueBytes = 256 << 20;

/** @param {string} text */
function say(text) {
	try {
		writeSync(2, `${text}\n`);
	} catch {
		// Nobody is listening, or the pipe is full of earlier words.
	}
}

/** @param {Orders} orders */
async function drive(orders) {
	/** @type {typeof import("@earendil-works/gondolin")} */
	const { VM, hasGuestAssets } = await import(pathToFileURL(orders.library).href);
	if (!hasGuestAssets()) say("Gondolin must download its image; `gondolin exec -- true` does that with no deadline");
	const machine = await VM.create({
		cpus: orders.cpus,
		memory: `${orders.mebibytes}M`,
		// QEMU keeps the changes in a file with no name, so there is none to leave behind, and no need of qemu-img.
		rootfs: { mode: "memory" },
		vfs: null,
		// hutch has the deadline.
		startTimeoutMs: 0,
		// Only this log has the console.
		debugLog: (component, message) => {
			if (component === "qemu") say(message.replace(/^stdout: /, ""));
		},
		sandbox: {
			vmm: "qemu",
			qemuPath: orders.qemu,
			accel: orders.accelerator,
			netEnabled: false,
			console: "stdio",
			debug: ["protocol"],
			// A panic must end QEMU.
			append: `console=${process.arch === "arm64" ? "ttyAMA0" : "ttyS0"} initramfs_async=1 quiet panic=-1`,
			autoRestart: false,
			qemuIdlePauseMs: 0,
			maxQueuedStdinBytes: queueBytes,
			virtioSocketPath: "control.sock",
			virtioFsSocketPath: "files.sock",
			virtioSshSocketPath: "ssh.sock",
			virtioIngressSocketPath: "ingress.sock",
		},
	});
	await machine.start();
	await machine.fs.writeFile(programFile, createReadStream("", { fd: 3, start: 0 }));
	const init = machine.exec(["/bin/sh", "-c", launch, programFile, ...orders.args], {
		stdin: process.stdin,
		stdout: process.stdout,
		stderr: process.stderr,
	});
	return (await init).exitCode;
}

let status = 1;
try {
	status = await drive(JSON.parse(process.argv[2]));
} catch (error) {
	say(error instanceof Error ? error.message : String(error));
}
// Gondolin kills QEMU as this process exits.
process.stdout.write("", () => process.exit(status));
