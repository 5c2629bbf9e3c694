package main

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// adopt takes a list of cgroups and a command, which it runs in them. It inherits the command's orphans, so that they can be counted.
func adopt(args []string) error {
	for _, dir := range filepath.SplitList(args[0]) {
		if err := os.WriteFile(dir+"/cgroup.procs", []byte("0"), 0); err != nil {
			return err
		}
	}
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return err
	}
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	command := exec.Command(args[1], args[2:]...)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	if err := command.Start(); err != nil {
		return err
	}
	go func() { _ = command.Process.Signal(<-interrupts) }()
	for {
		if pid, err := unix.Wait4(-1, nil, 0, nil); pid == command.Process.Pid || err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// lendCgroups makes, if root runs this under cgroups v1, one of each kind that hutch uses for the benchmark's user.
func lendCgroups(name string) (dirs []string) {
	own, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		for controller := range strings.SplitSeq(fields[1], ",") {
			dir := filepath.Join("/sys/fs/cgroup", controller, fields[2], name)
			if os.Geteuid() == 0 && slices.Contains([]string{"freezer", "memory", "pids", "cpu"}, controller) && os.Mkdir(dir, 0o755) == nil {
				dirs, _ = append(dirs, dir), giveToNobody(dir) // adopt fails if that did
			}
		}
	}
	return dirs
}
