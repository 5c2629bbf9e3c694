//go:build linux

package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

func TestBehavesInAPipeline(t *testing.T) {
	u := newUser(t)
	for _, script := range []string{
		`RUN sh -c 'for i in $(seq 200); do echo out $i; echo err $i >&2; done' 2>&1`,
		`bash -c 'RUN yes | head -1; echo ${PIPESTATUS[0]}'`,
		`printf 'a\r\n\0b' | RUN cat | tr '\0\r' 01`,
		`RUN printf '[%s]' '!' 'a b' '' '$x' -e --net`,
		`RUN sh -c 'echo a > /dev/stdout; cat /dev/stdin' </dev/null`,
		`RUN sh -c 'kill -TERM $$' 2>/dev/null || echo $?`,
		`printf 'echo no shebang' > s; chmod +x s; RUN ./s`,
	} {
		equal(t, u.outside(strings.ReplaceAll(script, "RUN", "hutch run")), u.outside(strings.ReplaceAll(script, "RUN", "")))
	}
	equal(t, u.try("true"), result{})

	r := u.finish(u.command("/bin/sh", "-c", "hutch run echo lost >/dev/full"))
	equal(t, r.status, 125)
	contains(t, r.stderr, "output is incomplete")
}

func TestSignalsReachTheCommand(t *testing.T) {
	u := newUser(t)
	for signal, name := range map[os.Signal]string{syscall.SIGTERM: "TERM", syscall.SIGINT: "INT", syscall.SIGHUP: "HUP", syscall.SIGUSR1: "USR1"} {
		s := u.start()
		s.ask("trap 'exit 7' " + name)
		testkit.Check(t, s.hutch.Process.Signal(signal))
		s.ask("while :; do sleep 0.02; done")
		equal(t, s.end(), 7)
	}
}
