//go:build linux

package landlock

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/confine"
	"github.com/hutch/hutch/internal/link"
)

// CommandEntry is the hidden command that must call Become. Every command starts as it.
const CommandEntry = "__landlock-command"

// disguise goes before each variable, so that none can steer hutch while it has the guest's rights.
const disguise = "_"

// Through returns what a guest must fork in order to run a command.
func Through(path string, args, env []string, limits []link.Rlimit) (newPath string, newArgs, newEnv []string) {
	encoded, _ := json.Marshal(limits)
	for _, entry := range env {
		newEnv = append(newEnv, disguise+entry)
	}
	return "/proc/self/exe", append([]string{"hutch", CommandEntry, string(encoded), path}, args...), newEnv
}

// Become returns only if it fails. It goes into a domain beneath the guest's, from which no thread of that can be traced or read.
func Become(args []string) error {
	var limits []link.Rlimit
	if len(args) < 3 || json.Unmarshal([]byte(args[0]), &limits) != nil {
		return errors.New("it needs limits and a command")
	}
	runtime.LockOSThread()
	guest := confine.Is(0, uint32(os.Getppid()))
	if err := cmp.Or(restrictAgain(), confine.Apply([]confine.Rule{
		refuse(unix.EPERM, unix.SYS_TGKILL, guest), refuse(unix.EPERM, unix.SYS_RT_TGSIGQUEUEINFO, guest),
		// It can fork into another cgroup.
		refuse(unix.ENOSYS, unix.SYS_CLONE3),
	})); err != nil {
		return err
	}
	env := os.Environ()
	for i := range env {
		env[i] = strings.TrimPrefix(env[i], disguise)
	}
	for _, limit := range limits {
		var now syscall.Rlimit
		err := syscall.Getrlimit(limit.Resource, &now)
		value := min(uint64(limit.Value), now.Max)
		if err = cmp.Or(err, syscall.Setrlimit(limit.Resource, &syscall.Rlimit{Cur: value, Max: value})); err != nil {
			return fmt.Errorf("set its limits: %w", err)
		}
	}
	return confine.Exec(args[1], args[2:], env)
}

// restrictAgain takes no file away. It leaves signals alone, since one command may end what another has started.
func restrictAgain() error {
	r, err := makeRuleset(unix.LandlockRulesetAttr{Handled_access_fs: unix.LANDLOCK_ACCESS_FS_REFER})
	if err != nil {
		return err
	}
	defer r.Close()
	root, err := os.OpenFile("/", unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer root.Close()
	return cmp.Or(r.allow(root, r.handled), restrict(r.File))
}
