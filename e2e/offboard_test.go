//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/testkit"
)

const (
	leaver    = acme + "/members/ada@acme.test"
	toBob     = `{"successor": "bob@acme.test"}`
	herSecret = "a-token-of-her-own"
)

// doAdasWork leaves files, secrets and a process that restarts.
func doAdasWork(ada *daemon) {
	ada.ok("PUT", "/v1/secrets/TOKEN?scope=sandbox:dev", `{"value": "`+herSecret+`"}`)
	ada.ok("POST", "/v1/sandboxes", `{"name": "dev", "policy": {"reveal": ["TOKEN"], "env": ["PRIVATE=hers"]}}`)
	ada.shell("dev", `mkdir -p src/.git ~/.ssh; echo work > src/main.go; ln -s src/main.go link; echo notes > ~/notes; echo "key=$TOKEN" > src/settings
		echo 'url = https://ada:password@git.test/a' > src/.git/config; echo key > ~/.ssh/key; echo A=b > .env; echo A= > .env.example; echo shy > shy; chmod 0 shy`)
	ada.ok("POST", "/v1/sandboxes/dev/processes", `{"args": ["sh", "-c", "echo once >> starts; exec sleep 1000"], "restart": true}`)
	testkit.Eventually(ada.u.t, "it has started", func() bool { return ada.shell("dev", "cat starts") == "once" })
}

func checkInherited(t *testing.T, heir *daemon, name string) {
	t.Helper()
	equal(t, heir.shell(name, `cat link ~/notes shy starts src/settings src/.git/config .env.example; ls -A ~/.ssh; cat .env 2>/dev/null; echo "[$TOKEN$PRIVATE]"`),
		"work\nnotes\nshy\nonce\nkey="+strings.Repeat("*", len(herSecret))+"\nurl = https://git.test/a\nA=\n[]")
	contains(t, heir.shell(name, "cat ~/HANDOVER.txt"), `left out: "~/.ssh/key"`, `left out: "./.env"`, `masked: "./src/settings"`)
	equal(t, strings.TrimSpace(heir.ok("GET", "/v1/secrets", "")), "[]")
}

func (d *daemon) handover(id string) team.Handover {
	for _, h := range asked[[]team.Handover](d, "GET", acme+"/handovers", "") {
		if h.ID == id {
			return h
		}
	}
	return team.Handover{}
}

func (d *daemon) awaitStep(id string, step team.Step) team.Handover {
	d.u.t.Helper()
	for deadline := time.Now().Add(90 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		if h := d.handover(id); h.Step == step {
			return h
		} else if time.Now().After(deadline) {
			d.u.t.Fatalf("it has not come to %s: %+v", step, h)
		}
	}
}

func (d *daemon) awaitProblem(id, says string) {
	d.u.t.Helper()
	testkit.Eventually(d.u.t, "the problem is told", func() bool { return strings.Contains(d.handover(id).Problem, says) })
}

func TestAnOffboardingGoesOnWithoutWhatFails(t *testing.T) {
	t.Parallel()
	owner, ada, bob := newAcme(t)
	owner.u.needs("coreutils", "truncate")
	ada.shell("personal", "echo work > file")
	ada.ok("POST", "/v1/sandboxes", `{"name": "holed"}`)
	ada.shell("holed", "truncate -s 1T hole")
	h := asked[team.Handover](owner, "POST", leaver+"/offboard", toBob)
	owner.awaitProblem(h.ID, `"holed": its files`)
	owner.ok("POST", leaver+"/skip", "")
	contains(t, owner.awaitStep(h.ID, team.Done).Skipped, "holed")
	equal(t, len(bob.sandboxNames()), 1)
	equal(t, bob.shell(bob.sandboxNames()[0], "cat file"), "work")
	owner.awaitStep(asked[team.Handover](owner, "POST", acme+"/members/"+h.Member+"/purge", "").ID, team.Purged)
	left := owner.u.outside("HUTCH_HOME=$HUTCH_HOME/hutch-members/" + h.Member + " hutch ls")
	contains(t, left, "holed", "stopped")
	lacks(t, left, "personal")
}

func TestALeaversWorkGoesToTheirSuccessor(t *testing.T) {
	t.Parallel()
	u := newOwner(t)
	state := u.root + "/state"
	u.setenv("HUTCH_HOME=" + state)
	// A toolchain is mounted in each home, and is no part of it.
	testkit.Check(t, os.Chmod(u.write("~/.cargo/bin/cargo", "#!/bin/sh\necho the operators"), 0o755))
	u.path = append(u.path, u.home+"/.cargo/bin")
	owner, ada, bob := u.hutchd().foundAcme()
	doAdasWork(ada)
	equal(t, ada.shell("dev", "~/.cargo/bin/cargo"), "the operators")
	_, origin, cookie := ada.previewLink("dev", `{"port": 8000}`)
	made := asked[struct{ SandboxID, EnvdAccessToken string }](ada, "POST", "/sandboxes", `{"templateID": "base"}`)
	streamed := make(chan string)
	go func() {
		_, reply := ada.request("POST", "/v1/sandboxes/dev/exec/stream", `{"args": ["sh", "-c", "touch /tmp/begun; sleep 100"]}`)
		streamed <- reply
	}()
	testkit.Eventually(t, "the stream has begun", func() bool { return ada.shell("dev", "ls /tmp/begun") == "/tmp/begun" })

	owner.gives(http.StatusNotFound, "POST", leaver+"/offboard", `{"successor": "nobody@acme.test"}`)
	owner.gives(http.StatusBadRequest, "POST", leaver+"/offboard", `{"successor": "ada@acme.test"}`)
	owner.gives(http.StatusConflict, "POST", leaver+"/purge", "", "offboard them first")
	ada.ok("GET", "/v1/me", "")
	h := asked[team.Handover](owner, "POST", leaver+"/offboard", toBob)
	hers := acme + "/members/" + h.Member
	ada.gives(http.StatusUnauthorized, "GET", "/v1/me", "")
	contains(t, ada.browse("GET", origin, "", "Cookie", cookie), "needs a credential")
	status, _ := ada.request("GET", "/health", "", "E2b-Sandbox-Id", made.SandboxID, "X-Access-Token", made.EnvdAccessToken)
	equal(t, status, http.StatusBadGateway)
	contains(t, <-streamed, `"reason":"denied"`)
	equal(t, asked[team.Handover](owner, "POST", hers+"/offboard", `{}`).ID, h.ID)

	h = owner.awaitStep(h.ID, team.Done)
	equal(t, h.Restored, 2)
	checkInherited(t, bob, bob.sandboxNames()[0])
	herState := "HUTCH_HOME=" + state + "/hutch-members/" + h.Member
	equal(t, u.outside(herState+" hutch ls | grep -c stopped"), "2")
	lacks(t, u.outside(herState+" hutch secret ls"), "TOKEN")
	contains(t, owner.ok("GET", acme+"/audit", ""), "member.offboard", "to bob@acme.test", "offboarding.freeze", h.Checksum, "offboarding.hand-over")

	contains(t, u.operate("backup", "verify"), "intact")
	files, _ := filepath.Glob(state + "/server/backups/*/*-workspace.tar.gz")
	good := testkit.Read(t, files[0])
	testkit.Check(t, os.WriteFile(files[0], []byte(good+"x"), 0o600))
	contains(t, u.tryToOperate("backup", "verify").stdout, "DAMAGED")
	again := asked[team.Handover](owner, "POST", hers+"/restore", `{"successor": "owner@acme.test"}`)
	owner.ok("POST", leaver+"/purge", "")
	owner.awaitProblem(again.ID, "does not match its checksum")
	owner.awaitProblem(h.ID, "does not match its checksum")
	equal(t, u.outside(herState+" hutch ls | grep -c stopped"), "2")
	testkit.Check(t, os.WriteFile(files[0], []byte(good), 0o600))
	owner.awaitStep(h.ID, team.Purged)
	equal(t, u.outside(herState+" hutch ls"), "")
	equal(t, owner.awaitStep(again.ID, team.Done).Problem, "")
	equal(t, len(owner.sandboxNames()), 2)
	checkInherited(t, owner, owner.sandboxNames()[0])

	// She can be added again, and then starts afresh.
	if back := asked[team.Member](owner, "POST", acme+"/members", `{"email": "ada@acme.test"}`); back.ID == h.Member {
		t.Error("she has her old sandboxes back")
	}
	contains(t, u.operate("audit", "verify"), "intact")
}

func TestOffboardingKilledAtEachStep(t *testing.T) {
	t.Parallel()
	fragile := testkit.Build(t, "cmd/hutchd", false, "crashtest")
	owner, _, _ := newAcme(t, "--listen", testkit.FreeAddress(t))
	u, killedIn := owner.u, map[team.Step]bool{}
	db, _ := u.database()
	// Each step has two moments or more, so the short form also kills it in each.
	stride := testkit.Rounds(2, 1)
	for at, survived := 1, false; !survived; at += stride {
		gone, heir := fmt.Sprintf("gone%d@acme.test", at), fmt.Sprintf("heir%d@acme.test", at)
		for _, email := range []string{gone, heir} {
			owner.ok("POST", acme+"/members", `{"email": "`+email+`"}`)
		}
		doAdasWork(owner.as(gone))
		address := strings.TrimPrefix(owner.url, "http://")
		owner.end(syscall.SIGTERM)
		doomed := *u
		doomed.env = append(u.env[:len(u.env):len(u.env)], fmt.Sprint("HUTCH_CRASH_AT=", at))
		owner.process = doomed.startHutchd(fragile, "--listen", address).process
		h := asked[team.Handover](owner, "POST", acme+"/members/"+gone+"/offboard", `{"successor": "`+heir+`"}`)
		var step team.Step
		testkit.Eventually(t, "it has died or ended", func() bool {
			died := strings.Contains(testkit.Read(t, fmt.Sprintf("/proc/%d/stat", owner.process.Process.Pid)), ") Z ")
			testkit.Check(t, db.QueryRow(`SELECT step FROM handovers WHERE id = $1`, h.ID).Scan(&step))
			survived = step == team.Done
			return died || survived
		})
		killedIn[step] = true
		owner.end(syscall.SIGKILL)

		owner.process = u.hutchd("--listen", address).process
		owner.awaitStep(h.ID, team.Done)
		successor := owner.as(heir)
		names := successor.sandboxNames()
		equal(t, len(names), 1)
		checkInherited(t, successor, names[0])
		successor.ok("DELETE", "/v1/sandboxes/"+names[0], "")
		backups, _ := os.ReadDir(u.variable("HUTCH_HOME") + "/server/backups")
		equal(t, len(backups), 1+(at-1)/stride)
	}
	equal(t, fmt.Sprint(killedIn), "map[backup:true done:true forget:true freeze:true hand-over:true]")
	lacks(t, u.operate("backup", "verify"), "DAMAGED")
	contains(t, u.operate("audit", "verify"), "intact")
}
