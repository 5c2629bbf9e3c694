package pod

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

// doorVariable has a test's process be the door of a pod of that kind.
const doorVariable = "HUTCH_TEST_DOOR"

func TestAPodThatNoKeeperComesForEnds(t *testing.T) {
	// A door takes the network devices down, so it runs only as the first process of the namespaces below.
	if kind := os.Getenv(doorVariable); kind != "" && os.Getpid() == 1 {
		keepDesertedDoor(t, kind == "run")
	}
	for kind, after := range map[string]time.Duration{"run": runBeforeKeeper, "lasting": lastingAfter} {
		var out strings.Builder
		process := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
		process.Dir, process.Env, process.Stdout, process.Stderr = t.TempDir(), []string{doorVariable + "=" + kind, "GOMAXPROCS=1"}, &out, &out
		process.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}, GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		}
		if err := process.Start(); err != nil {
			testkit.Missing(t, "user and network namespaces ("+err.Error()+"); `hutch doctor` says how to allow them")
		}
		if err, want := process.Wait(), fmt.Sprintf("after %v: no keeper came for it\n", after); err != nil || !strings.HasPrefix(out.String(), want) {
			t.Errorf("%s: got %q and %v, want %q", kind, out.String(), err, want)
		}
	}
}

// keepDesertedDoor prints how a door ends on a simulated clock. It exits, since nothing stops the door's other goroutine.
func keepDesertedDoor(t *testing.T, once bool) {
	// No guest comes either. With no address, looking for it takes no system call.
	doorAddress, guestAddress = &net.UnixAddr{Net: "unix", Name: "socket"}, nil
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM) // the runtime's own channels may not be made on that clock
	synctest.Test(t, func(*testing.T) {
		began, ended := time.Now(), make(chan error)
		go func() { ended <- keepDoor("uid", once) }()
		select {
		case err := <-ended:
			fmt.Printf("after %v: %v\n", time.Since(began), err)
		case <-time.After(lastingAfter + time.Hour):
			fmt.Println("it goes on")
		}
		os.Exit(0)
	})
}
