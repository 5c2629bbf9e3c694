package vm

import (
	"debug/elf"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
)

// extras are what only Linux has of a Launch.
type extras struct {
	home, jailer string
	writable     []string
	jailed       []jailedFile
}

// CheckWall says what the wall around a program lacks here, or why there can be none.
func CheckWall(name, program string) (caveats []string, err error) {
	switch version := landlockVersion(); {
	case version == 0:
		caveats = append(caveats, "there is no Landlock here, so a guest that broke into "+name+" could read and change the files and the processes "+
			"of its account; that needs Linux 5.13 or later, with landlock in lsm=")
	case version < landlockScopes && signalsByThread(program):
		caveats = append(caveats, "a guest that broke into "+name+" could end the other processes of its account; to prevent that takes Linux 6.12")
	}
	_, err = StrangerID()
	return caveats, err
}

// signalsByThread reports whether a program may need tkill, as those do that are built with musl. No filter can hold that call to one process.
func signalsByThread(program string) bool {
	file, err := elf.Open(program)
	if err != nil {
		return false
	}
	defer file.Close()
	libraries, _ := file.ImportedLibraries()
	return !slices.Contains(libraries, "libc.so.6")
}

// DescriptorPath is how a monitor names what it has inherited.
func DescriptorPath(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }

// Show returns a path by which the monitor can read a small file, whatever folder that is in and whoever owns it.
func (l *Launch) Show(what, path string) string {
	file := l.Open(what, path, os.O_RDONLY)
	if l.err != nil {
		return ""
	}
	// To open it again the monitor needs the right to, which a stranger has only to a copy.
	info, err := file.Stat()
	private := err == nil && os.Geteuid() == 0 && info.Mode()&0o004 == 0
	switch {
	case l.jailer != "":
		return l.jail(jailedFile{Path: path, Copy: private})
	case private:
		original := file
		if file, l.err = NewMemory("", info.Size()); l.err != nil {
			return ""
		}
		l.owned = append(l.owned, file)
		_, l.err = io.Copy(file, original)
		return DescriptorPath(l.Lend(file))
	}
	l.readable = append(l.readable, DescriptorPath(l.Lend(file)))
	return l.readable[len(l.readable)-1]
}

// Share returns a path by which the monitor can open a file of hutch's own, which only its folder then keeps private.
// The path depends only on how many files came before.
func (l *Launch) Share(what, path string, writable bool) string {
	flag, rights, list := os.O_RDONLY, os.FileMode(0o040), &l.readable
	if writable {
		flag, rights, list = os.O_RDWR, 0o060, &l.writable
	}
	file := l.Open(what, path, flag)
	if l.err == nil {
		l.err = Grant(file, rights)
	}
	if l.jailer != "" {
		return l.jail(jailedFile{Path: path, Writable: writable})
	}
	inside := DescriptorPath(l.Lend(file))
	*list = append(*list, inside)
	return inside
}

// Settle is for a monitor that takes paths, not descriptors, and comes before Show and Share. In the folder home it may make sockets,
// and read and write the files that are there. jailer, if set, is Firecracker's, which then builds the wall. That needs CanJail.
func (l *Launch) Settle(home, jailer string) { l.home, l.jailer = home, jailer }

// HomePath is how the monitor names an entry of its home.
func (l *Launch) HomePath(name string) string {
	if l.jailer != "" {
		return filepath.Join(jailHome, name)
	}
	return name
}

// start runs the monitor through WallEntry.
func (l *Launch) start(p *Process, hutch string) error {
	id, err := StrangerID()
	if err != nil {
		return err
	}
	o := orders{
		Parent: os.Getpid(), ID: id, LastFD: firstFD + len(l.files) - 1, Landlock: landlockVersion(), KVM: l.KVM,
		Tkill: signalsByThread(l.Program), Home: l.home, Readable: l.readable, Writable: l.writable, Jailer: l.jailer, Jailed: l.jailed,
	}
	text, err := json.Marshal(o)
	if err != nil {
		return err
	}
	command := &exec.Cmd{
		Path: hutch, Args: slices.Concat([]string{"hutch", WallEntry, string(text), l.Program}, l.Args),
		Env: []string{"GOMAXPROCS=1"}, Dir: "/", Stdout: l.stdout, Stderr: l.stderr, ExtraFiles: l.files,
		// In a session of its own it gets none of the terminal's signals.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if l.jailer != "" {
		lifeline, end, err := SocketPair()
		if err != nil {
			return err
		}
		defer end.Close()
		p.sockets, command.Stdin, command.SysProcAttr.Cloneflags = append(p.sockets, lifeline), end, jailNamespaces
	}
	started := make(chan error)
	go func() {
		// The monitor is killed when the thread that forked it ends, so no other goroutine may get to end it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := command.Start()
		p.child = command.Process
		if started <- err; err == nil {
			p.wait()
		}
	}()
	return <-started
}
