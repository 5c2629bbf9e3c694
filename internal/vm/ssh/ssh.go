// Package ssh joins a machine that the user has started, through the user's own ssh.
//
// It refuses a machine whose host key is not known, and puts nothing on a command line but the machine's name.
// It cannot keep the machine itself off the network: the wall around a sandbox there is that machine's kernel.
// TestOnlyAKnownHostKeyIsAccepted and the slow TestJoinedMachine check the promises.
package ssh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/vm"
)

// stateDir has all that hutch puts in a machine. machine.sh says what is in it.
const stateDir = "/var/lib/hutch-vm"

// hidden is what would let a sandbox pose as the machine or as its users, and what other sandboxes have written.
var hidden = []string{stateDir, "/root", "/home", "/etc/ssh/ssh_host_*_key", "/etc/dropbear"}

// Monitor implements vm.Monitor. Its argument is VM-ID:HOST-PATH[:SSH-USER[:SSH-PORT]].
type Monitor struct{}

func find(host vm.Host) (string, error) {
	if path := host.Find("ssh"); path != "" {
		return path, nil
	}
	return "", hint.Wrap(errors.New("there is no ssh on PATH"), "install OpenSSH's client")
}

// Check connects to nothing.
func (Monitor) Check(_ context.Context, host vm.Host) (vm.Fitness, error) {
	path, err := find(host)
	if err != nil {
		return vm.Fitness{}, err
	}
	return vm.Fitness{Detail: path, Borrowed: true, Caveats: []string{
		"the machine is yours, and so is its wall: whatever breaks its kernel has its network, its files and its other sandboxes",
		"the sandbox sees the machine's root file system, without /root, /home, the ssh host keys and what is mounted on it; " +
			"as root it can read all the rest, such as /etc/shadow",
		"the project is both at /workspace and at its own path, and a rename or a hard link from one to the other fails as it would between disks",
		"--disk does not count what is written outside the home and the workspace, which goes to " + stateDir + " in the machine",
	}}, nil
}

// Boot returns once the program is in the machine, and about to run.
func (Monitor) Boot(ctx context.Context, spec vm.Spec) (_ vm.Machine, err error) {
	to, err := parse(spec.Argument)
	if err != nil {
		return nil, err
	}
	if !keyPattern().MatchString(spec.Key) {
		return nil, fmt.Errorf("%.80q cannot name a folder in the machine", spec.Key)
	}
	s, err := dial(ctx, spec.Host, to, to.rootShell())
	if err != nil {
		return nil, err
	}
	defer func() { err = s.settle(ctx, err) }()
	p, err := describe(spec.Program)
	if err != nil {
		return nil, err
	}
	if err := s.call("start", p.arch, p.sum, strconv.FormatInt(p.size, 10)); err != nil {
		return nil, err
	}
	word, pid, err := s.next()
	if word == "send" {
		if _, err = io.Copy(s, io.NewSectionReader(spec.Program, 0, p.size)); err == nil {
			word, pid, err = s.next()
		}
	}
	if err != nil {
		return nil, err
	} else if _, err := strconv.ParseUint(pid, 10, 32); word != "ready" || err != nil {
		return nil, errOutOfTurn
	}
	dir := "runs/" + pid
	if spec.Lasting {
		if err := note(spec.Host, spec.Key, to); err != nil {
			return nil, err
		}
		dir = "kept/" + spec.Key
	}
	if _, err := fmt.Fprintln(s, dir); err != nil {
		return nil, err
	}
	return machine{s, stateDir + "/" + dir}, s.expect("running")
}

// machine is a session in which the init runs.
type machine struct {
	*session
	dir string
}

// Line implements vm.Machine.
func (m machine) Line() io.ReadWriter { return m.session }

// Layout implements vm.Hosted.
func (m machine) Layout() vm.Layout { return vm.Layout{Dir: m.dir, Hidden: hidden} }
