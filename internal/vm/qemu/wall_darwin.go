package qemu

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

// profile lets QEMU load itself and use what it inherits. Paths come as parameters, so none needs quoting.
const profile = `(version 1)
(deny default)
(import "system.sb")
(deny network*)
(allow process-exec (literal (param "QEMU")))
(allow signal (target self))
(allow sysctl-read file-read-metadata)
(allow file-read* file-write-data (subpath "/dev/fd"))
(allow file-read* file-map-executable (literal (param "QEMU")))
`

func checkWall() (caveats []string, err error) {
	if os.Geteuid() == 0 {
		return nil, hint.Wrap(errors.New("QEMU would run as root"), "run hutch as an ordinary user")
	}
	if _, err := os.Stat(sandboxExec); err != nil {
		return nil, hint.Wrap(fmt.Errorf("QEMU cannot be confined: %w", err), "choose another backend")
	}
	return nil, nil
}

func descriptorPath(fd int) string { return fmt.Sprint("/dev/fd/", fd) }

// show returns a path by which QEMU can read a file. One in /dev/fd would share its offset between the times that it is opened.
func (l *launch) show(file *os.File) (path string) {
	if l.err == nil {
		path, l.err = filepath.EvalSymlinks(file.Name())
		l.readable = append(l.readable, path)
	}
	return path
}

// installation returns the folders of QEMU's libraries and firmware. Homebrew spreads them over its whole cellar.
func installation(program string) []string {
	if brew, _, found := strings.Cut(program, "/Cellar/"); found {
		return []string{brew + "/Cellar", brew + "/opt", brew + "/lib"}
	}
	prefix := filepath.Dir(filepath.Dir(program))
	return []string{filepath.Join(prefix, "lib"), filepath.Join(prefix, "share/qemu"), "/nix/store"}
}

func (l *launch) start(string) (*process, error) {
	if _, err := checkWall(); err != nil {
		return nil, err
	}
	rules, args := profile, []string{"-D", "QEMU=" + l.program}
	for i, path := range slices.Concat(installation(l.program), l.readable) {
		rules += fmt.Sprintf("(allow file-read* file-map-executable (subpath (param \"P%d\")))\n", i)
		args = append(args, "-D", fmt.Sprintf("P%d=%s", i, path))
	}
	// Nothing here ends a child with its parent. This shell ends its group when the pipe closes, and the group is not the terminal's.
	watcher := exec.Command("/bin/sh", "-c", "trap '' HUP; read line; kill -KILL 0")
	watcher.Env, watcher.Dir, watcher.SysProcAttr = []string{}, "/", &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := watcher.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := watcher.Start(); err != nil {
		return nil, err
	}
	dismiss := func() {
		lifeline.Close()
		_ = watcher.Wait()
	}
	command := exec.Command(sandboxExec, slices.Concat(args, []string{"-p", rules, l.program}, l.args)...)
	command.Env, command.Dir, command.Stderr, command.ExtraFiles = []string{}, "/", l.stderr, l.files
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: watcher.Process.Pid}
	if err := command.Start(); err != nil {
		dismiss()
		return nil, err
	}
	p := &process{Process: command.Process, gone: make(chan struct{})}
	go func() {
		p.wait()
		dismiss()
	}()
	return p, nil
}
