package hutch

import "time"

// Policy says what a sandbox gets. Each field takes the text of the flag that
// its comment names. It is laid over the project's hutch.toml, and that over the user's config.toml.
// Lists add up. The zero value is the policy of the current folder.
type Policy struct {
	// File (--policy) is read in the place of hutch.toml, and needs no Trust. os.DevNull means none.
	File string
	// Isolation (--isolation) is "basic", "strict" or "max".
	Isolation string
	// Backend (--backend) is "auto", "native", "landlock", "native:IMAGE", "image:IMAGE", "container:NAME", "host",
	// or a virtual machine: "qemu:IMAGE", "firecracker:IMAGE", "firecracker:VM-ID:HOST-PATH", "microsandbox:IMAGE" or "gondolin:default".
	// A pod is "kubernetes:IMAGE". The wall of macOS is "seatbelt", and that of Windows "appcontainer".
	Backend string
	// Runtime (--runtime) is the OCI runtime of an image: backend, such as "runsc".
	Runtime string
	// User (--user) is who commands run as: NAME or UID, with :GROUP if need be.
	User string
	// Account (--account) names an account to make inside, with its home in /home. Commands run as it, and Exec's User may be "root".
	// A backend that cannot give it fails with errors.ErrUnsupported.
	Account string
	// Dir (-C) is the project.
	Dir string
	// Workspace (--workspace) is "live", "copy", "readonly" or "private".
	Workspace string
	// CopyLimit (--copy-limit) bounds a copy without reflinks, and each pack or file
	// that comes out. The default is "1GiB".
	CopyLimit string
	// Checkpoint (--checkpoint) records a live project first, so that the run can be undone.
	Checkpoint bool
	// ReadOnly (--ro) and ReadWrite (--rw) share more, as PATH or HOST:INSIDE.
	ReadOnly  []string
	ReadWrite []string
	// Hide (--hide) makes paths read as empty, whatever shares them.
	Hide []string
	// Env (-e) holds NAME=VALUE, or NAME to pass this process's value.
	Env []string
	// EnvFiles (--env-file) are files of NAME=VALUE lines.
	EnvFiles []string
	// Agent (--agent) names a profile, or "none". The default goes by the command's name.
	Agent string
	// Net (--net) is "off", "list", "ask" or "open".
	Net string
	// Allow (--allow) and Deny (--deny) hold host, *.host, host:port, "GET host/path/**" or @preset. A deny wins.
	Allow []string
	Deny  []string
	// NoPresets (--no-presets) drops the hosts that are allowed by default.
	NoPresets bool
	// Routes (--route) hold NAME:PORT=ADDR:PORT.
	Routes []string
	// CAs (--ca) are PEM files of roots that the gate and the sandbox also trust.
	CAs []string
	// Secrets (--secret) hold NAME@HOST,... The value is the vault's, or else, for Run, this process's $NAME.
	Secrets []string
	// Reveal (--reveal) names secrets whose real value goes inside, as a variable or a file. It is masked in output and logs.
	Reveal []string
	// NoSecrets (--no-secrets) drops every secret and login, and the agent, --push and --github, whichever file gives them.
	NoSecrets bool
	// Login (--login) is "own" for a known agent's login that was made in a sandbox, or "host" for the host's.
	// By default Run takes the first that there is, and a lasting sandbox only the former.
	Login string
	// Push (--push) holds patterns of the branches that git may push to the project's remote.
	Push []string
	// GitHub (--github) is "read" or "pr": what gh may do in the project's repository.
	GitHub string
	// Inspect (--inspect) opens all HTTPS, and logs each request.
	Inspect bool
	// Trace (--trace) logs the refused and hidden paths that processes touch.
	Trace bool
	// Publish (-p) holds PORT, HOSTPORT:PORT or "auto", to be reached on the host's loopback. HOSTPORT 0 picks a free one.
	Publish []string
	// Services (--service) run beside it, each in a sandbox of its own: "postgres", "redis", or
	// NAME={...} with the keys of a [services.NAME] table as JSON.
	Services []string
	// CPUs (--cpus), Memory (--memory), Disk (--disk) and Pids (--pids) limit the whole sandbox.
	// They default to "4", "8GiB", "30GiB" and "4096" threads, or less on a small machine.
	CPUs, Memory, Disk, Pids string
	// CPUTime (--cpu-time), AddressSpace (--address-space), OpenFiles (--open-files) and FileSize
	// (--file-size) limit each process. By default they are the caller's own.
	CPUTime, AddressSpace, OpenFiles, FileSize string
	// Timeout (--timeout) ends the command and all that it started. Zero means never.
	Timeout time.Duration
	// Idle (--idle) is how long a lasting sandbox is idle before it sleeps, and StopAfter (--stop-after)
	// how long it sleeps before it stops. Zero means 15 minutes and 2 hours; Never means never.
	Idle, StopAfter time.Duration
}

// Never turns Policy's Idle or StopAfter off.
const Never time.Duration = -1
