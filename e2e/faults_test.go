//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

// guestOf returns the only child of a lasting sandbox's keeper.
func (u *user) guestOf(name string) int {
	lists, _ := filepath.Glob("/proc/" + strconv.Itoa(u.stats(name).KeeperPID) + "/task/*/children")
	var children []byte
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		children = append(children, text...)
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(children)))
	testkit.Check(u.t, err)
	return pid
}

func TestTheNextCommandOutlivesAGuestThatWasKilledInItsSleep(t *testing.T) {
	u := newOwner(t)
	u.outside("hutch create box; hutch exec box sh -c 'echo kept > notes'; hutch sleep box")
	testkit.Check(t, syscall.Kill(u.guestOf("box"), syscall.SIGKILL))
	r := u.call("exec", "box", "cat", "notes")
	equal(t, u.succeeded("the next command", r), "kept")
	contains(t, r.stderr, "box had stopped")
}

func TestTheNextCommandWaitsWhileAnEngineExplainsALoss(t *testing.T) {
	u, engine := withEngine(t)
	box, asked := unique(), u.abs("~/asked")
	u.wrapEngine(engine, `[[ $* != *--last=1* ]] || { touch `+asked+`; sleep 2; }`)
	u.must("create", box, inContainer)
	u.in(box, "echo kept > notes")
	engine.Do("kill", containersOf(engine, box))
	testkit.Eventually(t, "the keeper asks why", func() bool { return os.Remove(asked) == nil })
	equal(t, u.in(box, "cat notes"), "kept")
}

func TestAHelperThatNeverRanGoesWithItsSandbox(t *testing.T) {
	u, engine := withEngine(t)
	box := unique()
	u.must("create", box, inContainer)
	own := containersOf(engine, box)
	label := "label=hutch.key=" + engine.Do("inspect", `--format={{index .Config.Labels "hutch.key"}}`, own)
	// As a keeper leaves one, if it is killed between the two halves of the engine's run.
	engine.Do("create", "--rm", "--"+label, "--network=container:"+own, engine.Do("inspect", "--format={{.Image}}", own), "/bin/true")
	testkit.Check(t, syscall.Kill(u.stats(box).KeeperPID, syscall.SIGKILL))
	u.must("rm", box)
	equal(t, engine.Do("ps", "--all", "--quiet", "--filter="+label), "")
}

func TestAKilledRemovalLeavesNoContainerUnlisted(t *testing.T) {
	u, engine := withEngine(t)
	box, armed := unique(), u.abs("~/armed")
	u.wrapEngine(engine, `[[ " $* " != *" rm "* ]] || ! rm `+armed+` 2>/dev/null || { kill -9 $PPID; exit 1; }`)
	u.must("create", box, inContainer)
	u.must("stop", box)
	u.write("~/armed", "")
	equal(t, u.call("rm", box).status, -1)
	equal(t, u.states(), box+":stopped")
	u.must("rm", box)
	equal(t, containersOf(engine, box), "")
}

func TestAStartEndsIfAnEngineStaysWithADeadContainer(t *testing.T) {
	t.Parallel()
	u, engine := withEngine(t)
	box := unique()
	u.wrapEngine(engine, `case " $* " in
*" --cap-add=NET_ADMIN "*) $real kill $($real ps --quiet --filter=label=hutch.sandbox=`+box+`) >&2; exit 1 ;;
*" --label=hutch.sandbox="*) $real "$@"; exec sleep 180 ;;
esac`)
	began := time.Now()
	equal(t, u.call("run", inContainer, "--name="+box, "true").status, 125)
	if time.Since(began) > 180*time.Second {
		t.Error("the start has waited for as long as the engine stayed")
	}
	equal(t, containersOf(engine, box), "")
}
