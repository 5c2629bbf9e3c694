// Package seatbelt builds a wall on macOS: a profile that denies by default, made for each run and applied by sandbox-exec.
//
// It grants and denies the host's paths where they are, and opens one port, at which the guest serves its proxy.
// It has not been run on real hardware. All but the system calls is tested on every system.
package seatbelt

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
)

// Entry is the hidden command that must call Enter.
const Entry = "__seatbelt-guest"

// Backend is seatbelt. It implements backend.InPlace.
type Backend struct{}

// Enforces all but a kernel of its own.
func (Backend) Enforces() backend.Promises {
	return backend.Promises{Files: true, Network: true, Secrets: true, Limits: true}
}

// systemFolders has neither /System, beneath which the whole data volume is mounted, nor /Library, which holds keychains.
var systemFolders = []string{
	"/bin", "/sbin", "/usr", "/Applications", "/opt/homebrew", "/opt/local", "/nix/store",
	"/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes",
	"/Library/Apple", "/Library/Developer", "/Library/Frameworks", "/Library/Java", "/Library/Perl", "/Library/Python", "/Library/Ruby",
	"/private/etc", "/private/var/select", "/private/var/db/dyld", "/private/var/db/timezone",
}

// Traits implements backend.InPlace.
func (Backend) Traits() backend.Traits {
	// .NET would reach the proxy at ::ffff:127.0.0.1, which a rule cannot name.
	return backend.Traits{Denies: true, NoServers: true, Unproven: true, SystemFolders: slices.Clone(systemFolders), Env: []string{"DOTNET_SYSTEM_NET_DISABLEIPV6=1"}}
}

// Caveats implements backend.Backend.
func (Backend) Caveats(plan backend.Plan) []string {
	caveats := []string{
		"the kernel is shared: the wall does not stop a kernel exploit",
		"no server inside can listen on a TCP or UDP port, since Seatbelt cannot keep one to this computer: use --backend image:IMAGE for that",
		"unix sockets work only in the sandbox's own folders, such as its home and $TMPDIR",
		"macOS checks certificates in a service outside the wall, which may fetch an address that a certificate names: a little data can leave that way",
		"a program that has macOS check certificates, as Go's and Swift's do, does not trust the gate, so it fails at a host with a secret or a request rule",
		"rules go by path: a hard link that you have made to a masked file is not masked, and a masked file's size shows",
		"sandboxes cannot start inside this one: turn off an agent's own, and give browsers --no-sandbox",
	}
	if plan.Limits != (backend.Limits{}) {
		caveats = append(caveats, "a watcher enforces the memory and process limits, so a burst can pass them for a moment; CPU has no limit")
	}
	return caveats
}

// check refuses what no profile can give.
func check(plan backend.Plan) error {
	if len(plan.LocalPorts) > 0 {
		return hint.Wrap(fmt.Errorf("seatbelt cannot route localhost:%d: the sandbox has no localhost of its own", plan.LocalPorts[0]),
			"give the route another name, or use --backend image:IMAGE")
	}
	if plan.Trace != nil {
		return hint.Wrap(errors.New("seatbelt cannot enforce --trace"), "drop that flag")
	}
	return checkLimits(plan.Limits)
}

func checkLimits(limits backend.Limits) error {
	if limits.NeedCPUs {
		return hint.Wrap(errors.New("--cpus cannot be enforced: macOS has no cap on CPU"), "drop --cpus, or use --backend image:IMAGE")
	}
	return nil
}

// explain adds the cause to what sandbox-exec says when a profile is already in force.
func explain(lastWords string) string {
	if strings.Contains(lastWords, "sandbox_apply") {
		return lastWords + "; macOS lets no sandbox start inside another, so run hutch outside it"
	}
	return lastWords
}
