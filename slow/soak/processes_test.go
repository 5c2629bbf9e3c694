//go:build slow && linux

package soak

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

type process struct {
	pid int
	// args is empty for one that is ending, amid an exec, or a zombie.
	args []string
}

func children(pid int) (pids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for word := range strings.FieldsSeq(string(text)) {
			child, _ := strconv.Atoi(word)
			pids = append(pids, child)
		}
	}
	return pids
}

// descendants returns all that the lane has started, since it inherits its orphans.
func descendants() (found []process) {
	for queue := children(os.Getpid()); len(queue) > 0; queue = append(queue[1:], children(queue[0])...) {
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", queue[0]))
		found = append(found, process{queue[0], strings.FieldsFunc(string(line), func(r rune) bool { return r == 0 })})
	}
	return found
}

// kill sends SIGKILL to a descendant, and to no other process. It reports whether it has.
// onlyAlive spares one with no arguments, which is ending or amid an exec: nobody could tell whether the kill had struck.
func kill(pid int, onlyAlive bool) bool {
	// The descriptor comes first, so that the id cannot pass to a stranger after the check.
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	found := descendants()
	i := slices.IndexFunc(found, func(p process) bool { return p.pid == pid })
	if i < 0 || onlyAlive && len(found[i].args) == 0 || unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) != nil {
		return false
	}
	// What begins before it has died may still fail with it. One that is frozen dies later.
	for range 200 {
		if died, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 10); died > 0 {
			break
		}
	}
	return true
}

// reap does for the lane's orphans what init would. No command may be running but spared.
func reap(spared int) {
	for _, pid := range children(os.Getpid()) {
		if pid != spared {
			_, _ = unix.Wait4(pid, nil, unix.WNOHANG|unix.WALL, nil)
		}
	}
}
