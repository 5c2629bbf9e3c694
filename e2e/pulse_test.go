//go:build linux

package e2e

import (
	"compress/gzip"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

func TestNeedsYouCountsPromptsAndBells(t *testing.T) {
	u := newOwner(t)
	u.must("create", "box")
	start := func(script string) string { return u.must("exec", "box", "-d", "sh", "-c", script) }
	start("printf 'Downloading:'; sleep 600")
	start(`printf '\033]0;a title\a'; cat`)
	start("PS1='$ ' sh -i")
	prompt, bell := start(`printf 'Overwrite secret-plan.txt? '; read answer; echo got $answer; cat`), start(`printf '\a'; sleep 600`)
	testkit.Eventually(t, "two need a person", func() bool { return u.stats("box").Needs == 2 })
	for _, p := range u.ps("box") {
		equal(t, p.NeedsYou, slices.Contains([]string{prompt, bell}, fmt.Sprint(p.ID)))
	}
	contains(t, u.must("ls", "--json"), `"needs_you": true`)
	lacks(t, u.must("ls", "--json")+u.must("stats", "box", "--json"), "secret-plan")

	term := u.openTerminal()
	term.tmux("resize-window", "-x", "80")
	term.enter("hutch ls --watch")
	contains(t, term.see("needs you (2)"), "CPU", "▁", "MiB")
	contains(t, term.tmux("capture-pane", "-p", "-e"), "\x1b[31mneeds you")
	term.press("C-c")
	term.see("host>")
	term.enter("hutch attach box " + prompt)
	term.see("Overwrite")
	term.enter("yes")
	term.see("got yes")
	equal(t, u.stats("box").Needs, 1)
}

func TestAttachCanBeLeftAndRejoined(t *testing.T) {
	u := newOwner(t)
	u.must("create", "box", "-e", "PS1=box$ ")
	term := u.openTerminal()
	term.enter("hutch attach box")
	term.see("Ctrl-] leaves")
	term.enter(`kept=4$((1+1)); stty -echo -icanon; printf '\033[6n'; head -c 6 >/dev/null; stty sane size`)
	term.see("40 120")
	term.press("C-]")
	term.see("rejoins it")
	u.must("sleep", "box")
	term.enter("clear; hutch attach box; echo status $?")
	term.see("40 120")
	term.enter("echo is $kept; exit 3")
	contains(t, term.see("status 3"), "is 42")
}

func TestRunShowsInLsAndInItsTitle(t *testing.T) {
	u := newOwner(t)
	term := u.openTerminal()
	term.tmux("select-pane", "-T", "mine")
	term.tmux("pipe-pane", "cat > "+u.abs("~/screen"))
	title := func(want string) {
		t.Helper()
		testkit.Eventually(t, "the title has "+want, func() bool { return strings.Contains(term.tmux("display", "-p", "#T"), want) })
	}
	term.enter(`hutch run --name job sh -c 'printf "Proceed? "; read a; timeout 600 yes >/dev/null'`)
	title("needs you (1)")
	contains(t, u.must("ls"), "job", "needs you (1)")
	testkit.Eventually(t, "a notification is sent", func() bool { return strings.Contains(u.read("~/screen"), "\x1b]9;hutch: job needs you") })
	term.enter("y")
	title("hutch")
	testkit.Eventually(t, "its pulse shows work", func() bool {
		points := u.stats("job").Pulse
		if len(points) == 0 {
			return false
		}
		last := points[len(points)-1]
		return last.CPU > 0.05 && last.RSS > 0 && last.VMS > last.RSS
	})
	u.must("stats", "job", "--heap", "heap")
	profile, err := gzip.NewReader(strings.NewReader(u.read("heap")))
	testkit.Check(t, err)
	text, _ := io.ReadAll(profile)
	contains(t, string(text), "inuse_space")
	u.must("stop", "job")
	title("mine")
	equal(t, u.must("ls"), "")
}

func TestSleepDoesNotSuspendAnInteractiveExec(t *testing.T) {
	u := newOwner(t)
	u.must("create", "box", "-e", "PS1=box$ ")
	term := u.openTerminal()
	term.enter("hutch exec box sh")
	term.see("box$")
	u.must("sleep", "box")
	time.Sleep(300 * time.Millisecond)
	term.enter("echo in-$HUTCH_SANDBOX")
	lacks(t, term.see("in-box"), "Stopped")
}
