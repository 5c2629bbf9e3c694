package guest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/spawn"
)

// LimitEntry is the hidden command that must call Limit.
const LimitEntry = "__limited"

// limited has l begin as this program, since macOS cannot set another process's limits.
func limited(l launch, limits []link.Rlimit) launch {
	text, _ := json.Marshal(limits)
	return launch{spawn.Self, slices.Concat([]string{"hutch", LimitEntry, string(text), l.path}, l.args), l.attr}
}

// Limit sets hard limits and becomes a command. args are the limits, its path, and its own arguments.
func Limit(args []string) error {
	var limits []link.Rlimit
	if len(args) < 3 || json.Unmarshal([]byte(args[0]), &limits) != nil {
		return errors.New("limits and a command are needed")
	}
	for _, limit := range limits {
		var now unix.Rlimit
		err := unix.Getrlimit(limit.Resource, &now)
		value := min(uint64(limit.Value), now.Max)
		if err = cmp.Or(err, unix.Setrlimit(limit.Resource, &unix.Rlimit{Cur: value, Max: value})); err != nil {
			return fmt.Errorf("set its limits: %w", err)
		}
	}
	path, args := args[1], args[2:]
	err := syscall.Exec(path, args, os.Environ())
	if errors.Is(err, syscall.ENOEXEC) && isText(path) {
		err = syscall.Exec("/bin/sh", slices.Concat([]string{"sh", path}, args[1:]), os.Environ())
	}
	return fmt.Errorf("%s: %w", args[0], err)
}
