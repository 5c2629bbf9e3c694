//go:build slow && linux

package soak

import (
	"context"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/testkit"
)

// Each of the soak's checks passes after a quiet life, and fails once its loss or its leak is planted.
func TestTheChecksCanFail(t *testing.T) {
	l, inside := enterLane(t)
	if !inside {
		requireHost(t)
		counted := lanes[slices.IndexFunc(lanes, func(l lane) bool { return l.needs == "docker" })].start(t, t.Name(), sharePrograms(t))
		t.Logf("planted:\n%s", counted)
		return
	}
	counts := newTally()
	defer counts.save(t)
	u := newUser(t, l, counts)
	finds := func(err error, want ...string) {
		t.Helper()
		for _, part := range want {
			if err == nil || !strings.Contains(err.Error(), part) {
				t.Errorf("%q was not found: %v", part, err)
			}
		}
	}
	testkit.Check(t, u.live(plan{number: 1, backend: "native", workspace: "live", commits: true, storesSecret: true}))
	testkit.Check(t, u.checkInside(u.ledger, false, "run"))
	testkit.Check(t, u.settle(false))

	orphan := u.command(context.Background(), "sh", "-c", "sleep 3600 &")
	testkit.Check(t, orphan.Run())
	testkit.Check(t, os.Mkdir(u.root+"/mounted", 0o755))
	testkit.Check(t, unix.Mount("planted", u.root+"/mounted", "tmpfs", 0, "size=4k"))
	defer func() { _ = unix.Unmount(u.root+"/mounted", 0) }()
	testkit.Check(t, os.Mkdir(laneCgroups()[0]+"/planted", 0o755))
	u.must(u.needs, "create", strings.TrimSpace(u.must(u.needs, "import", u.programs+"/image.tar")), "/bin/true")
	lock, folder := testkit.Write(t, u.project+"/.git/planted.lock", ""), testkit.Write(t, u.stateDir()+"/work/waiting/planted", "")
	conn, err := net.Dial("tcp", strings.TrimPrefix(u.hutchd.url, "http://"))
	testkit.Check(t, err)
	defer conn.Close()
	testkit.Eventually(t, "hutchd has accepted", func() bool { return u.census()["descriptor"] != nil })
	finds(u.report(u.census()), "left: process", "left: mount", "left: cgroup", "left: descriptor", "left: container", "left: git "+lock, "left: state "+folder)

	u.must("sh", "-ec", "git reset -q --hard HEAD~; git reflog expire --expire=now --all; git prune; echo other > life-1; printf another | hutch secret set SECRET_1")
	finds(u.checkProject(u.ledger), "lost: the file", "lost: the commit")
	finds(u.checkInside(u.ledger, false, "run"), "lost: the file", "lost: the commit", "lost: the secret")
}
