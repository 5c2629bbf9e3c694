//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// terminal is the user's bash in a tmux window.
type terminal struct {
	u      *user
	socket string
}

func (u *user) openTerminal() *terminal {
	u.needs("tmux", "tmux", "clear")
	dir, err := os.MkdirTemp("", "tmux") // a socket's path is at most 107 bytes
	testkit.Check(u.t, err)
	term := &terminal{u, filepath.Join(dir, "socket")}
	term.tmux("-f", "/dev/null", "new-session", "-d", "-x", "120", "-y", "40", "env PS1='host> ' bash --norc")
	u.t.Cleanup(func() {
		term.tmux("kill-server")
		os.RemoveAll(dir)
	})
	term.see("host>")
	return term
}

func (term *terminal) tmux(args ...string) string {
	term.u.t.Helper()
	command := term.u.command(term.u.root+"/bin/tmux", append([]string{"-S", term.socket}, args...)...)
	return term.u.succeeded("tmux "+strings.Join(args, " "), term.u.finish(command))
}

func (term *terminal) press(key string) { term.tmux("send-keys", key) }

func (term *terminal) enter(line string) {
	term.tmux("send-keys", "-l", line)
	term.press("Enter")
}

// see waits for text on the screen, and returns the screen.
func (term *terminal) see(text string) (screen string) {
	term.u.t.Helper()
	defer func() {
		if term.u.t.Failed() {
			term.u.t.Log("the screen:\n" + screen)
		}
	}()
	testkit.Eventually(term.u.t, fmt.Sprintf("the screen shows %q", text), func() bool {
		screen = term.tmux("capture-pane", "-p", "-J") + "\n"
		return strings.Contains(screen, text)
	})
	return screen
}

func TestInteractiveShell(t *testing.T) {
	u := newUser(t)
	term := u.openTerminal()
	term.enter("stty -g > ~/before; hutch run -e 'PS1=inside> ' bash --norc")
	term.see("\ninside>")
	term.enter("stty size; tty; echo héllo > /dev/tty")
	term.see("40 120\n/dev/pts/0\nhéllo")

	term.enter(`sh -c 'trap "stty size; exit" WINCH; echo wait$((1+1)); while :; do sleep 0.05; done'`)
	term.see("wait2")
	term.tmux("resize-window", "-x", "100", "-y", "30")
	term.see("30 100")

	term.enter(`sh -c 'echo job$((1+1)); exec sleep 600'`)
	term.see("job2")
	term.press("C-z")
	term.see("Stopped")
	term.enter("clear; bg; jobs")
	term.see("Running")
	term.enter("clear; fg")
	term.see("sleep 600'\n")
	term.press("C-c")
	term.see("^C")
	term.enter("echo status $?; exit 3")
	term.see("status 130")
	term.see("host>")
	term.enter("echo left $?; test $(stty -g) = $(cat ~/before) && echo restored$((1+1))")
	term.see("left 3\nrestored2")
}

func TestCtrlZSuspendsAndCtrlCReachesTheCommand(t *testing.T) {
	u := newUser(t)
	u.needs("curl", "curl")
	server := testkit.ServeHTTP(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "network lives") })
	u.write("agent", "#!/bin/sh\ntrap 'curl -s http://api.test/' INT; echo ready; while :; do read line && echo \"got $line\"; done")
	term := u.openTerminal()
	term.enter("hutch run --route api.test:80=" + server + " ./agent")
	term.see("ready")
	term.press("C-z")
	term.see("Stopped")
	term.enter("echo back on the ${HUTCH_SANDBOX:-host}")
	term.see("back on the host")
	term.enter("clear; fg")
	term.see("./agent\n")
	term.enter("one")
	term.see("got one")
	term.press("C-c")
	term.see("network lives")
	term.enter("two")
	term.see("got two")
}

func TestTerminalInAPipelineOrTheBackground(t *testing.T) {
	u := newUser(t)
	term := u.openTerminal()
	term.enter(`hutch run sh -c 'test -t 0 && test ! -t 1 && test -t 2 && echo a' > file; echo end$?`)
	term.see("end0")
	equal(t, u.read("file"), "a\n")

	term.enter(`hutch run sh -c 'until test -e go; do sleep 0.05; done' &`)
	term.enter(`touch go; wait $!; echo background$?`)
	term.see("background0")

	term.enter(`hutch run sh -c 'echo read$((1+1)) >&2; cat' | tr a-z A-Z`)
	term.see("read2")
	term.enter("typed")
	term.press("C-d")
	term.see("typed\nTYPED\nhost>")
}

func TestCtrlCEndsAShellLoop(t *testing.T) {
	u := newUser(t)
	term := u.openTerminal()
	term.enter(`for i in 1 2; do hutch run sh -c "echo round$i; exec sleep 600"; done`)
	term.see("round1")
	term.press("C-c")
	term.see("\nhost>")
	term.enter("echo status $?")
	lacks(t, term.see("status 130"), "round2")
}

func TestMaskIsAnnouncedOnceAtATerminal(t *testing.T) {
	u := newUser(t)
	u.write(".env", "KEY=private")
	equal(t, u.try("cat .env"), result{})
	term := u.openTerminal()
	term.enter("hutch run true; hutch run true; echo end$?")
	equal(t, strings.Count(term.see("end0"), ".env will read as empty in the sandbox; to grant one, add --ro .env"), 1)
}
