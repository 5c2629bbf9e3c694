package guest

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/account"
	"github.com/hutch/hutch/internal/confine"
	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/procs"
)

// people runs things as the sandbox's accounts.
type people struct {
	Accounts
	// own is who the user is inside, and usual who commands run as. Both are set before the first command.
	own, usual link.Account
	shared     []string
	ownKill    func(int, syscall.Signal) error

	mu sync.Mutex
	// strangersSince is when another account than the user's began to run. It is zero while none does.
	strangersSince time.Time
	arriving       int
}

func newPeople(options Options) *people {
	return &people{Accounts: options.Accounts, shared: options.Shared, ownKill: options.Kill}
}

func (p *people) find(user string) (link.Account, error) {
	if user == "" {
		return p.usual, nil
	}
	if p.Accounts == 0 {
		return p.usual, errOneAccount
	}
	return account.Read().Find(user)
}

func (p *people) isStranger(who link.Account) bool {
	return who.UID != p.own.UID || who.GID != p.own.GID
}

// dress makes l run as who. done must follow the fork.
func (p *people) dress(l *launch, who link.Account, s *streams) (done func(), err error) {
	switch {
	case p.Accounts == Switched:
		l.attr.Sys.Credential = &syscall.Credential{Uid: uint32(who.UID), Gid: uint32(who.GID), Groups: account.Read().Groups(who.Name)}
		// Or it could not open /dev/stdout.
		for _, file := range append(s.child[:], s.terminalPeer) {
			_ = file.Chown(who.UID, who.GID)
		}
		return p.noteStranger(who), nil
	case p.Accounts == Renumbered && p.isStranger(who):
		self, err := copyOfSelf(l.attr.Files)
		if err = cmp.Or(syscall.Access(l.path, unix.X_OK), err); err != nil {
			self.Close()
			return nil, err
		}
		l.path, l.args = fmt.Sprint("/proc/self/fd/", self.Fd()), confine.AsAnother(who.UID, who.GID, l.path, l.args, l.attr.Sys)
		return func() { self.Close() }, nil
	}
	return func() {}, nil
}

// copyOfSelf is what a command starts as: through /proc/PID/exe, the real file on the host would be in reach.
func copyOfSelf(childFDs []uintptr) (*os.File, error) {
	fd, err := unix.MemfdCreate("hutch", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	// Between fork and exec, Go parks descriptors just above the child's highest, over whatever is there.
	above, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, int(slices.Max(childFDs))+len(childFDs)+2)
	if err != nil {
		return nil, err
	}
	copied := os.NewFile(uintptr(above), "hutch")
	return copied, appendFile(copied, "/proc/self/exe")
}

func (p *people) actAs(who link.Account, do func() error) error {
	if p.Accounts != Switched {
		return do()
	}
	return confine.ActAs(who.UID, who.GID, do)
}

func (p *people) asUsual(do func() error) error { return p.as("", do) }

func (p *people) as(user string, do func() error) error {
	who, err := p.find(user)
	if err != nil {
		return err
	}
	defer p.giveBack()
	defer p.noteStranger(who)()
	return p.actAs(who, do)
}

// owners returns an account for each real uid among some processes, or all.
func owners(pids ...int) map[int]link.Account {
	proc, _ := procs.Open("/proc")
	defer proc.Close()
	accounts := map[int]link.Account{}
	for _, status := range proc.Read("status", pids...) {
		if uid, gid, known := confine.Owner(status); known {
			accounts[uid] = link.Account{UID: uid, GID: gid}
		}
	}
	return accounts
}

// asOwnerOf calls do as each account that a pid of kill(2) may stand for, and fails if each call does.
func (p *people) asOwnerOf(pid int, do func() error) error {
	if p.Accounts != Switched {
		return do()
	}
	failure, pids := error(syscall.ESRCH), []int{pid}
	if pid < 0 {
		pids = nil
	}
	for _, who := range owners(pids...) {
		if err := p.actAs(who, do); failure != nil {
			failure = err
		}
	}
	return failure
}

func (p *people) kill(pid int, signal syscall.Signal) error {
	if p.ownKill != nil {
		return p.ownKill(pid, signal)
	}
	return p.asOwnerOf(pid, func() error { return syscall.Kill(pid, signal) })
}

// noteStranger must be held until who's process exists.
func (p *people) noteStranger(who link.Account) (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Accounts != Switched || who.UID == p.own.UID {
		return func() {}
	}
	if p.arriving++; p.strangersSince.IsZero() {
		p.strangersSince = time.Now()
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.arriving--
	}
}

// giveBack makes the user the owner of what other accounts have written in the host's folders.
func (p *people) giveBack() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.strangersSince.IsZero() {
		return
	}
	left := p.arriving > 0 || hasStrangers(p.own.UID)
	if disk.GiveBack(p.shared, p.own.UID, p.own.GID, p.strangersSince); !left {
		p.strangersSince = time.Time{}
	}
}

func hasStrangers(own int) bool {
	proc, _ := procs.Open("/proc")
	defer proc.Close()
	for pid, status := range proc.Read("status") {
		if uid, _, known := confine.Owner(status); known && uid != own && pid != 1 {
			return true
		}
	}
	return false
}
