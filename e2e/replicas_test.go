//go:build linux

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/testkit"
)

// newCompany returns a user whose servers share a real PostgreSQL.
func newCompany(t *testing.T) (*user, *testkit.PostgresServer) {
	u, postgres := newOwner(t), testkit.StartPostgres(t)
	u.setenv("HUTCH_HOME="+u.root+"/state", "HUTCHD_DATABASE="+postgres.URL)
	return u, postgres
}

// through returns a caller's key at another replica.
func (d *daemon) through(replica *daemon) *daemon {
	other := *d
	other.url = replica.url
	return &other
}

func (d *daemon) awaitStatus(status int, path, says string) {
	d.u.t.Helper()
	testkit.Eventually(d.u.t, path+" says "+says, func() bool {
		got, reply := d.request("GET", path, "")
		return got == status && strings.Contains(reply, says)
	})
}

func TestAnyReplicaAnswersAndAnotherTakesOver(t *testing.T) {
	t.Parallel()
	u, _ := newCompany(t)
	backups := []string{"--backup-dir", u.root + "/backups"}
	first, twin := u.hutchd(backups...), u.hutchd(backups...)
	apart := *u
	apart.env = append(slices.Clone(u.env), "HUTCH_HOME="+u.root+"/apart")
	contains(t, apart.tryToOperate("audit", "verify").stderr, "key file")
	far := apart.hutchd(append(backups, "--key-file", u.root+"/state/server/keys")...)
	owner, ada, bob := first.foundAcme()

	// Each member's first request decides where their sandboxes are.
	doAdasWork(ada)
	bob.through(far).shell("personal", "echo his > note")
	equal(t, bob.shell("personal", "cat note"), "his")
	equal(t, ada.through(far).shell("dev", "cat link"), "work")
	_, origin, cookie := ada.through(far).previewLink("dev", `{"port": 8000}`)
	contains(t, ada.through(far).browse("GET", origin, "", "Cookie", cookie), "nothing listens")
	equal(t, ada.through(far).atTerminal().outside("echo piped | hutch exec dev cat"), "piped")

	// The twin has the same state folder, so it can take over. Her process goes on meanwhile.
	first.end(syscall.SIGKILL)
	owner, ada, bob = owner.through(far), ada.through(far), bob.through(twin)
	equal(t, bob.shell("personal", "cat note"), "his")
	ada.awaitStatus(http.StatusOK, "/v1/sandboxes", "dev")
	equal(t, ada.shell("dev", "cat starts"), "once")

	h := asked[team.Handover](owner, "POST", leaver+"/offboard", toBob)
	owner.awaitStep(h.ID, team.Done)
	checkInherited(t, bob, bob.sandboxNames()[0])

	// No other has the disk of this one, so none pretends that his sandboxes are gone.
	owner.ok("PUT", "/v1/secrets/EARLY?scope=sandbox:later", `{"value": "for-a-later-one"}`)
	far.end(syscall.SIGKILL)
	bob.gives(http.StatusServiceUnavailable, "GET", "/v1/sandboxes", "", "unavailable")
	bob.awaitStatus(http.StatusServiceUnavailable, "/v1/sandboxes", "on the disk of a replica that is down")
	// What needs no disk has moved.
	owner = owner.through(twin)
	owner.awaitStatus(http.StatusOK, "/v1/secrets", "EARLY")
	owner.ok("POST", "/v1/sandboxes", `{"name": "later", "policy": {"reveal": ["EARLY"]}}`)
	equal(t, owner.shell("later", "echo $EARLY | tr - +"), "for+a+later+one")
	apart.hutchd("--key-file", u.root+"/state/server/keys")
	bob.awaitStatus(http.StatusOK, "/v1/sandboxes", "personal")
	equal(t, bob.shell("personal", "cat note"), "his")
}

func TestADatabaseThatIsDownLeavesNothingHalfDone(t *testing.T) {
	t.Parallel()
	u, postgres := newCompany(t)
	owner, ada, _ := u.hutchd().foundAcme()
	doAdasWork(ada)
	before := owner.ok("GET", acme+"/audit", "")
	postgres.Stop()
	owner.gives(http.StatusServiceUnavailable, "POST", leaver+"/offboard", toBob, "database does not answer")
	ada.gives(http.StatusServiceUnavailable, "POST", "/v1/sandboxes", `{"name": "late"}`, "database does not answer")
	ada.gives(http.StatusServiceUnavailable, "POST", "/sandboxes", `{"templateID": "base"}`)
	ada.gives(http.StatusOK, "GET", "/livez", "")
	refused := u.tryToOperate("org", "ls")
	equal(t, refused.status, 1)
	contains(t, refused.stderr, "check that PostgreSQL runs")
	postgres.Start()
	ada.awaitStatus(http.StatusOK, "/v1/sandboxes", "dev")
	equal(t, strings.Join(ada.sandboxNames(), " "), "dev")
	equal(t, ada.shell("dev", "cat starts"), "once")
	equal(t, owner.ok("GET", acme+"/audit", ""), before)
}
