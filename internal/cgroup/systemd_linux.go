package cgroup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"
)

const (
	scopeSuffix  = ".scope"
	scopeTimeout = 10 * time.Second
)

// delegatedScope has systemd move a process into a new scope that is ours to divide, and returns its folder.
func delegatedScope(pid int) (string, error) {
	manager, sign := "--system", "/run/systemd/system"
	if os.Geteuid() != 0 {
		manager, sign = "--user", filepath.Join(cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), os.DevNull), "bus")
	}
	if _, err := os.Stat(sign); err != nil {
		return "", errors.New("there is no systemd to ask")
	}
	ctx, cancel := context.WithTimeout(context.Background(), scopeTimeout)
	defer cancel()
	name, id := newName()+scopeSuffix, strconv.Itoa(pid)
	// Not from PATH, which may lead into a workspace.
	out, err := exec.CommandContext(ctx, "/usr/bin/busctl", manager, "call",
		"org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager", "StartTransientUnit",
		"ssa(sv)a(sa(sv))", name, "fail", "4", "PIDs", "au", "1", id, "Delegate", "b", "true", "CollectMode", "s", "inactive-or-failed",
		// systemd's default may be below the sandbox's limit, and would cap the guest with the workload.
		"TasksMax", "t", strconv.FormatUint(math.MaxUint64, 10), "0",
	).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("ask systemd for a scope: %w: %s", err, bytes.TrimSpace(out))
	}
	var path string
	if !await(scopeTimeout, func() bool { path = of(id)[""]; return filepath.Base(path) == name }) {
		return "", errors.New("systemd did not start the scope")
	}
	return filepath.Join(mountPoint, path), nil
}
