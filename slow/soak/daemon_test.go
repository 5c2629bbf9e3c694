//go:build slow && linux

package soak

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/hutch/hutch/internal/testkit"
)

const apiKey = "e2b_0123456789abcdef0123456789abcdef01234567"

// daemon is a user's hutchd.
type daemon struct {
	*exec.Cmd
	url string
	// descriptors are those that it had before any request.
	descriptors []string
}

// serve starts hutchd. Its log lies outside the disks that get full.
func (u *user) serve() error {
	d := &daemon{Cmd: u.command(context.Background(), "hutchd", "--listen=127.0.0.1:0", "--permit=project,secrets")}
	log, err := os.Create(u.root + "/hutchd.log")
	testkit.Check(u.t, err)
	defer log.Close()
	d.Env, d.Stderr = append(d.Env, "HUTCHD_API_KEY="+apiKey), log
	stdout, err := d.StdoutPipe()
	testkit.Check(u.t, err)
	testkit.Check(u.t, d.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		return fmt.Errorf("hutchd did not start: %s", testkit.Read(u.t, log.Name()))
	}
	d.url, d.descriptors = strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), descriptors(d.Process.Pid)
	u.hutchd = d
	return nil
}

// descriptors says what each of a process's leads to.
func descriptors(pid int) (targets []string) {
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if target, err := os.Readlink(dir + entry.Name()); err == nil {
			targets = append(targets, target)
		}
	}
	return targets
}
