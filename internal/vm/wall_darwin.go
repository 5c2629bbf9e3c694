package vm

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hutch/hutch/internal/hint"
)

const sandboxExec = "/usr/bin/sandbox-exec"

// profile lets a monitor load itself and use what it inherits. Paths come as parameters, so none needs quoting.
const profile = `(version 1)
(deny default)
(import "system.sb")
(deny network*)
(allow process-exec (literal (param "MONITOR")))
(allow signal (target self))
(allow sysctl-read file-read-metadata)
(allow file-read* file-write-data (subpath "/dev/fd"))
(allow file-read* file-map-executable (literal (param "MONITOR")))
`

// extras are what only Linux has of a Launch.
type extras struct{}

// CheckWall says what the wall around a program lacks here, or why there can be none.
func CheckWall(name, _ string) (caveats []string, err error) {
	if os.Geteuid() == 0 {
		return nil, hint.Wrap(errors.New(name+" would run as root"), "run hutch as an ordinary user")
	}
	if _, err := os.Stat(sandboxExec); err != nil {
		return nil, hint.Wrap(fmt.Errorf("%s cannot be confined: %w", name, err), "choose another backend")
	}
	return []string{name + " on macOS, and the wall around it, are not yet run for real"}, nil
}

// DescriptorPath is how a monitor names what it has inherited.
func DescriptorPath(fd int) string { return fmt.Sprint("/dev/fd/", fd) }

// Show returns a path by which the monitor can read a file. One in /dev/fd would share its offset between the times that it is opened.
func (l *Launch) Show(what, path string) string {
	if l.Open(what, path, os.O_RDONLY); l.err == nil {
		path, l.err = filepath.EvalSymlinks(path)
		l.readable = append(l.readable, path)
	}
	return path
}

// installation returns the folders of a monitor's libraries and firmware. Homebrew spreads them over its whole cellar.
func installation(program string) []string {
	if brew, _, found := strings.Cut(program, "/Cellar/"); found {
		return []string{brew + "/Cellar", brew + "/opt", brew + "/lib"}
	}
	prefix := filepath.Dir(filepath.Dir(program))
	return []string{filepath.Join(prefix, "lib"), filepath.Join(prefix, "share/qemu"), "/nix/store"}
}

func (l *Launch) start(p *Process, _ string) error {
	if _, err := CheckWall(l.Name, l.Program); err != nil {
		return err
	}
	rules, args := profile, []string{"-D", "MONITOR=" + l.Program}
	for i, path := range slices.Concat(installation(l.Program), l.readable) {
		rules += fmt.Sprintf("(allow file-read* file-map-executable (subpath (param \"P%d\")))\n", i)
		args = append(args, "-D", fmt.Sprintf("P%d=%s", i, path))
	}
	// Nothing here ends a child with its parent. This shell ends its group when the pipe closes, and the group is not the terminal's.
	watcher := exec.Command("/bin/sh", "-c", "trap '' HUP; read line; kill -KILL 0")
	watcher.Env, watcher.Dir, watcher.SysProcAttr = []string{}, "/", &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := watcher.StdinPipe()
	if err != nil {
		return err
	}
	if err := watcher.Start(); err != nil {
		return err
	}
	dismiss := func() {
		lifeline.Close()
		_ = watcher.Wait()
	}
	command := exec.Command(sandboxExec, slices.Concat(args, []string{"-p", rules, l.Program}, l.Args)...)
	command.Env, command.Dir, command.Stdout, command.Stderr, command.ExtraFiles = []string{}, "/", l.stdout, l.stderr, l.files
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: watcher.Process.Pid}
	if err := command.Start(); err != nil {
		dismiss()
		return err
	}
	p.child = command.Process
	go func() {
		p.wait()
		dismiss()
	}()
	return nil
}
