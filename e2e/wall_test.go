//go:build linux

package e2e

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/testkit"
)

func TestNothingInsideIsPrivileged(t *testing.T) {
	testkit.Require(t, "gcc", "install gcc and libc6-dev")
	for name, cgo := range map[string]bool{"static": false, "with cgo": true} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			u.hutch = testkit.Build(t, "cmd/hutch", cgo)
			kept := "0000000000000000"
			if os.Geteuid() == 0 {
				kept = "0000000080000000" // CAP_SETFCAP
			}
			equal(t, u.inside(`cat /proc/1/task/*/status /proc/self/status | grep -E '^(Cap(Eff|Prm)|NoNewPrivs|Seccomp):' | sort -u | tr -d '\t'`),
				"CapEff:"+kept+"\nCapPrm:"+kept+"\nNoNewPrivs:1\nSeccomp:2")
			equal(t, u.inside(`grep CapBnd /proc/self/status`), "CapBnd:\t"+kept)
			for _, namespace := range []string{"user", "mnt", "pid", "net", "ipc", "uts"} {
				script := "readlink /proc/self/ns/" + namespace
				equal(t, u.inside(script) == u.outside(script), false)
			}
		})
	}
}

func TestGuestIsOutOfReach(t *testing.T) {
	u := newUser(t)
	u.needs("strace", "strace")
	for _, script := range []string{"cat /proc/1/environ", "head -c1 /proc/1/exe", "true >> /proc/1/exe", "readlink /proc/1/fd/0", "strace -p 1"} {
		u.refused("(" + script + ") || exit 1")
	}
	u.inside("cat /proc/$$/environ; strace -o /dev/null true")
	equal(t, u.inside("for s in $(seq 64); do kill -$s 1 || true; done 2>/dev/null; sleep 0.1; echo alive"), "alive")
}

func TestNoDescriptorLeaksIn(t *testing.T) {
	u := newUser(t)
	u.write("~/diary", "private")
	const list = `ls /proc/self/fd 5<~/diary 7<~ | tr '\n' ' '`
	contains(t, u.outside(list), " 5 7")
	equal(t, u.outside("hutch run "+list), "0 1 2 3") // 3 is the listing itself

	// Nor is stdin itself the host's file, which could be opened again for writing.
	u.outside("hutch run sh -c 'head -c1; echo changed > /dev/stdin' <~/diary")
	equal(t, u.read("~/diary"), "private")
}

func TestFilterIsInForce(t *testing.T) {
	u := newUser(t)
	u.needs("python3", "python3")
	family := func(name string) string {
		return "python3 -c 'import socket; socket.socket(socket." + name + ", socket.SOCK_DGRAM)'"
	}
	u.inside(family("AF_INET"))
	contains(t, u.refused(family("AF_PACKET")).stderr, "Address family not supported")
}

func TestNestedSandboxAndBrowser(t *testing.T) {
	u := newUser(t)
	u.needs("bubblewrap", "bwrap")
	equal(t, u.inside("bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc id -u"), u.outside("id -u"))

	u.needs("chromium", "chromium")
	u.path = append(u.path, "/usr/bin")
	flags := "--headless --disable-gpu --disable-background-networking --no-first-run"
	if os.Geteuid() == 0 {
		flags += " --no-sandbox" // Chromium insists, inside and outside
	}
	u.write("page.html", "<script>document.write(6 * 7 + ' rendered')</script>")
	contains(t, u.inside("chromium "+flags+" --dump-dom file://$PWD/page.html", "--net", "off"), "42 rendered")
}

// The tests below concern root alone. For anyone else the kernel's own checks do the same.

func TestRootCannotUseBeingRoot(t *testing.T) {
	u := newUser(t)
	u.refused("cat /etc/shadow")
	u.refused("test -w /proc/sys/kernel/core_pattern")
	u.inside("cat /etc/passwd /proc/sys/kernel/core_pattern")
	if os.Geteuid() != 0 {
		return
	}
	u.outside("cat /etc/shadow >/dev/null; test -w /proc/sys/kernel/core_pattern")

	u.needs("python3", "python3", "tar")
	u.inside("cp /bin/sh copy; chmod 700 copy; tar cf all.tar --owner=123 copy; tar xf all.tar")
	u.refused("chmod u+s copy")
	u.refused(`python3 -c 'import os; os.setxattr("copy", "security.capability", bytes([1,0,0,2,128]+[0]*15))'`)
	for _, fill := range []string{`os.write(f, b"x")`, `os.ftruncate(f, 9)`, `os.posix_fallocate(f, 0, 9)`} {
		u.inside(`rm -f made; python3 -c 'import os; f = os.open("made", os.O_CREAT | os.O_RDWR, 0o6755); ` + fill + `'`)
		equal(t, u.outside("stat -c '%a %u' made"), "755 0")
	}

	u.outside("/bin/chown -R 4321:4321 .")
	u.inside("echo more >> made; touch theirs")
	equal(t, u.outside("stat -c %u:%g theirs"), "4321:4321")
}

func TestRootWithoutIdmappedMountsIsMasked(t *testing.T) {
	u := newUser(t)
	lacks(t, u.outside("hutch explain"), "no idmapped mounts")
	if os.Geteuid() != 0 {
		return
	}
	testkit.Check(t, unix.Mount("none", u.project, "ramfs", 0, ""))
	defer func() { testkit.Check(t, unix.Unmount(u.project, unix.MNT_DETACH)) }()
	u.needs("util-linux", "unshare")
	contains(t, u.outside("hutch explain"), "no idmapped mounts", "masked")
	equal(t, u.inside("touch made; cat /etc/shadow; grep -c CapEff:.0000000000000000 /proc/self/status"), "1")
	u.refused("test -w /proc/sys/kernel/core_pattern")
	u.refused("touch /dev/null")
	u.refused("unshare --user true")
	equal(t, strings.TrimSpace(u.outside("ls")), "made")
}
