package procs

import (
	"bufio"
	"fmt"
	"os/exec"
	"syscall"
	"testing"
)

func TestFamilyHasOnlyTheGuestsDescendants(t *testing.T) {
	start := func(script string) (*exec.Cmd, int) {
		cmd := exec.Command("sh", "-c", script)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		out, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
			_ = cmd.Wait()
		})
		var last int
		if _, err := fmt.Fscan(bufio.NewReader(out), &last); err != nil {
			t.Fatal(err)
		}
		return cmd, last
	}
	guest, grandchild := start(`sh -c 'sleep 60 & echo $!; wait' & wait`)
	_, stranger := start(`sleep 60 & echo $!; wait`)
	table := &Table{Source: Family(guest.Process.Pid)}

	all, _ := table.List()
	if len(all) != 2 || all[0].Parent != 1 || all[1].PID != grandchild || all[1].Parent != all[0].PID {
		t.Fatalf("it lists %+v", all)
	}
	if _, found := table.Find(stranger); found || table.Args(stranger)[0] != "" {
		t.Error("it shows a stranger")
	}
	table.Signal(Stop, stranger, guest.Process.Pid)
	if _, err := table.Stop(); err != nil {
		t.Fatal(err)
	}
	proc, _ := Open("/proc")
	defer proc.Close()
	for pid, want := range map[int]bool{grandchild: true, stranger: false, guest.Process.Pid: false} {
		if p, _ := (&Table{Source: proc}).Find(pid); (p.State == 'T') != want {
			t.Errorf("%d is in state %c", pid, p.State)
		}
	}
	if all, _ := (&Table{Source: Family(-1)}).List(); len(all) > 0 {
		t.Errorf("no guest has %+v", all)
	}
}
