//go:build unix

package tether_test

import (
	"bufio"
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
	"github.com/hutch/hutch/internal/vm/tether"
)

func carry(t *testing.T, dir, script string, files ...*os.File) *tether.Machine {
	m, err := tether.New(dir)
	testkit.Check(t, err)
	t.Cleanup(func() { m.Close() })
	m.Env, m.Logs = []string{"PATH=/usr/bin:/bin"}, []string{"absent.log", "console.log"}
	command := exec.Command("/bin/sh", "-c", script)
	command.ExtraFiles = files
	testkit.Check(t, m.Carry(command))
	return m
}

func TestLineIsExact(t *testing.T) {
	m := carry(t, filepath.Join(t.TempDir(), "machine"), "cat")
	sent, got := make([]byte, 1<<20), make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() { _, _ = m.Line().Write(sent) }()
	if _, err := io.ReadFull(m.Line(), got); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("other bytes came back: %v", err)
	}
}

func TestLastWordsOutlastTheFolder(t *testing.T) {
	t.Setenv("PRIVATE_THING", "leaked")
	dir := filepath.Dir(testkit.Write(t, filepath.Join(t.TempDir(), "machine", "console.log"), "from a killed hutch\n"))
	m := carry(t, dir, `printf 'panic\033\n' >>console.log; echo "failed$PRIVATE_THING" >&2`)
	_, _ = io.Copy(io.Discard, m.Line())
	testkit.Check(t, m.Close())
	testkit.Check(t, m.Close())
	if _, err := os.Stat(dir); !os.IsNotExist(err) || m.LastWords() != "panic\nfailed" {
		t.Errorf("the folder: %v; the last words: %q", err, m.LastWords())
	}
}

// stubborn has a grandchild that only SIGKILL ends, and that holds descriptor 3 until then.
const stubborn = `trap '' HUP INT TERM; (echo up >&3; sleep 1000) & wait`

// leavesNoHolder starts something that holds a pipe, and requires end to close that.
func leavesNoHolder(t *testing.T, start func(held *os.File) (end func())) {
	reader, held, err := os.Pipe()
	testkit.Check(t, err)
	defer reader.Close()
	end := start(held)
	held.Close()
	lines := bufio.NewReader(reader)
	if line, err := lines.ReadString('\n'); line != "up\n" {
		t.Fatalf("it did not start: %q, %v", line, err)
	}
	end()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_, _ = io.Copy(io.Discard, lines)
	}()
	testkit.Eventually(t, "the grandchild has ended", func() bool {
		select {
		case <-ended:
			return true
		default:
			return false
		}
	})
}

func TestCloseEndsGrandchildren(t *testing.T) {
	leavesNoHolder(t, func(held *os.File) func() {
		m := carry(t, filepath.Join(t.TempDir(), "machine"), stubborn, held)
		return func() { testkit.Check(t, m.Close()) }
	})
}

func TestKilledOwnerLeavesNoProcess(t *testing.T) {
	const variable = "HUTCH_TEST_OWNS"
	if dir := os.Getenv(variable); dir != "" {
		_, _ = io.Copy(io.Discard, carry(t, dir, stubborn, os.NewFile(3, "held")).Line())
		return
	}
	leavesNoHolder(t, func(held *os.File) func() {
		owner := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		owner.Env, owner.ExtraFiles = []string{variable + "=" + t.TempDir()}, []*os.File{held}
		testkit.Check(t, owner.Start())
		return func() {
			testkit.Check(t, owner.Process.Kill())
			_ = owner.Wait()
		}
	})
}
