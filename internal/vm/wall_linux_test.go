package vm_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/testkit"
	"github.com/hutch/hutch/internal/vm"
)

var host = vm.Host{Program: "/proc/self/exe"}

// The tests' own program stands in for hutch, and for a monitor.
func TestMain(m *testing.M) {
	switch args := append(os.Args, "")[1:]; args[0] {
	case vm.WallEntry:
		fmt.Fprintln(os.Stderr, vm.EnterWall(os.Args[2:]))
	case "probe":
		var f fixtures
		_ = json.Unmarshal([]byte(args[1]), &f)
		fmt.Println(strings.Join(f.probe(), " "))
	case "keeper":
		// It passes on its descriptor 3, and waits to be killed.
		l := &vm.Launch{Program: args[1], Args: []string{"monitor"}}
		l.Lend(os.NewFile(3, "alive"))
		if _, err := l.Start(host); err == nil {
			_, _ = io.Copy(io.Discard, os.Stdin)
		}
	case "monitor":
		alive := os.NewFile(3, "alive")
		fmt.Fprintln(alive, "alive")
		_, _ = io.Copy(io.Discard, alive)
	default:
		os.Exit(testkit.Main(m))
	}
}

// fixtures are the test's own, and are open to every account, so that only the wall can refuse them.
type fixtures struct {
	Dir, Address, Shown string
	Leaked              int
}

// probe lists what works.
func (f fixtures) probe() (works []string) {
	try := func(name string, err error) {
		if err == nil {
			works = append(works, name)
		}
	}
	open := func(path string, flags int) error {
		file, err := os.OpenFile(path, flags, 0o666)
		return errors.Join(err, file.Close())
	}
	dial := func(network, address string) error {
		_, err := net.Dial(network, address)
		return err
	}
	try("shown", open(f.Shown, os.O_RDONLY))
	try("truncate-shown", open(f.Shown, os.O_RDONLY|os.O_TRUNC))
	try("read", open(f.Dir+"/file", os.O_RDONLY))
	try("write", open(f.Dir+"/file", os.O_WRONLY))
	try("create", open(f.Dir+"/new", os.O_WRONLY|os.O_CREATE))
	try("remove", os.Remove(f.Dir+"/file"))
	try("tcp", dial("tcp", f.Address))
	try("stream", dial("unix", f.Dir+"/stream"))
	datagrams, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	try("datagrams", errors.Join(err, unix.Close(datagrams)))
	try("signal", unix.Kill(os.Getppid(), 0))
	try("fork", exec.Command("/bin/true").Run())
	try("leaked", unix.Fstat(f.Leaked, new(unix.Stat_t)))
	try("root", map[bool]error{false: os.ErrPermission}[os.Geteuid() == 0])
	return works
}

// publicDir returns a folder that every account can write to.
func publicDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "hutch-wall-")
	testkit.Check(t, errors.Join(err, os.Chmod(dir, 0o777)))
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// monitorProgram is a copy of the tests' own that root's monitor can run too.
func monitorProgram(t *testing.T) string {
	path := publicDir(t) + "/monitor"
	testkit.Check(t, errors.Join(os.WriteFile(path, []byte(testkit.Read(t, host.Program)), 0o755), os.Chmod(path, 0o755)))
	return path
}

func newFixtures(t *testing.T) fixtures {
	f := fixtures{Dir: publicDir(t), Address: testkit.Serve(t, "tcp", "127.0.0.1:0", func(net.Conn) {})}
	testkit.Serve(t, "unix", f.Dir+"/stream", func(net.Conn) {})
	f.Shown = testkit.Write(t, f.Dir+"/shown", "shown")
	for _, path := range []string{f.Shown, f.Dir + "/stream", testkit.Write(t, f.Dir+"/file", "file")} {
		testkit.Check(t, os.Chmod(path, 0o666))
	}
	// As one that the user's shell has left open.
	leaked, err := unix.FcntlInt(os.Stderr.Fd(), unix.F_DUPFD, 100)
	testkit.Check(t, err)
	t.Cleanup(func() { unix.Close(leaked) })
	f.Leaked = leaked
	return f
}

func (f fixtures) args() []string {
	text, _ := json.Marshal(f)
	return []string{"probe", string(text)}
}

func TestWall(t *testing.T) {
	program := monitorProgram(t)
	if caveats, err := vm.CheckWall("it", program); err != nil || strings.Contains(fmt.Sprint(caveats), "no Landlock") {
		t.Skip(caveats, err)
	}
	all := "shown truncate-shown read write create remove tcp stream datagrams signal fork leaked" + map[bool]string{true: " root"}[os.Geteuid() == 0]
	if out, err := exec.Command(program, newFixtures(t).args()...).Output(); err != nil || strings.TrimSpace(string(out)) != all {
		t.Fatalf("with no wall: %s, %v", out, err)
	}
	for _, home := range []string{"", publicDir(t)} {
		l, f := &vm.Launch{Program: program}, newFixtures(t)
		l.Settle(home, "")
		f.Shown = l.Show("file", f.Shown)
		l.Args = f.args()
		p, err := l.Start(host)
		testkit.Check(t, err)
		<-p.Gone()
		if testkit.Check(t, p.Close()); p.LastWords() != "shown" {
			t.Errorf("with the home %q, these work: %s", home, p.LastWords())
		}
	}
}

func TestMonitorEndsWithAKilledKeeper(t *testing.T) {
	ours, theirs, err := vm.SocketPair()
	testkit.Check(t, err)
	defer ours.Close()
	keeper := exec.Command(host.Program, "keeper", monitorProgram(t))
	keeper.ExtraFiles = []*os.File{theirs}
	_, err = keeper.StdinPipe()
	testkit.Check(t, errors.Join(err, keeper.Start(), theirs.Close()))
	said := bufio.NewReader(ours)
	if line, err := said.ReadString('\n'); line != "alive\n" {
		t.Errorf("it did not start: %v", err)
	}
	testkit.Check(t, keeper.Process.Signal(syscall.SIGKILL))
	_ = keeper.Wait()
	testkit.Check(t, ours.SetDeadline(time.Now().Add(time.Minute)))
	if _, err := said.ReadByte(); err != io.EOF {
		t.Errorf("the monitor still has its socket: %v", err)
	}
}
