package guest

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/account"
	"github.com/hutch/hutch/internal/confine"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/procs"
)

// Accounts says how a command can be run as another user.
type Accounts int

// The zero Accounts has only the guest's own.
const (
	// Renumbered means that one id is mapped, and that a command can see it under another number.
	Renumbered Accounts = iota + 1
	// Switched means that the guest is root, and may take any id but has no other power over processes.
	Switched
)

// people runs things as the sandbox's accounts.
type people struct {
	Accounts
	// own is who the user is inside, and usual who commands run as. Both are set before the first command.
	own, usual link.Account
	shared     []string

	mu sync.Mutex
	// strangers are the other accounts that have run, since when.
	strangers map[uint32]time.Time
}

func (p *people) find(user string) (link.Account, error) {
	if user == "" {
		return p.usual, nil
	}
	if p.Accounts == 0 {
		return p.usual, errors.New("this sandbox has only one account")
	}
	return account.Read().Find(user)
}

func (p *people) isStranger(who link.Account) bool {
	return who.UID != p.own.UID || who.GID != p.own.GID
}

// launch is what is forked.
type launch struct {
	path string
	args []string
	attr *syscall.ProcAttr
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
		p.noteStranger(who)
	case p.Accounts == Renumbered && p.isStranger(who):
		self, err := copyOfSelf()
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
func copyOfSelf() (*os.File, error) {
	fd, err := unix.MemfdCreate("hutch", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	copied := os.NewFile(uintptr(fd), "hutch")
	return copied, appendFile(copied, "/proc/self/exe")
}

// actAs calls do with who's rights, on a thread that nothing else runs on meanwhile.
func (p *people) actAs(who link.Account, do func() error) error {
	if p.Accounts != Switched || who.UID == 0 {
		return do()
	}
	set := func(call uintptr, id int) error {
		if _, _, errno := unix.RawSyscall(call, uintptr(id), uintptr(id), 0); errno != 0 {
			return errno
		}
		return nil
	}
	runtime.LockOSThread()
	err := cmp.Or(set(unix.SYS_SETRESGID, who.GID), set(unix.SYS_SETRESUID, who.UID))
	if err == nil {
		err = do()
	}
	// A thread that cannot go back ends with its goroutine.
	if set(unix.SYS_SETRESUID, 0) == nil && set(unix.SYS_SETRESGID, 0) == nil {
		runtime.UnlockOSThread()
	}
	return err
}

func (p *people) asUsual(do func() error) error {
	p.noteStranger(p.usual)
	return p.actAs(p.usual, do)
}

// owners returns an account for each real uid among some processes, or all.
func owners(pids ...int) map[int]link.Account {
	proc, _ := procs.Open("/proc")
	defer proc.Close()
	accounts := map[int]link.Account{}
	for _, status := range proc.Read("status", pids...) {
		var who link.Account
		_, uid, _ := strings.Cut(status, "\nUid:")
		_, gid, _ := strings.Cut(status, "\nGid:")
		if _, err := fmt.Sscan(uid, &who.UID); err == nil {
			_, _ = fmt.Sscan(gid, &who.GID)
			accounts[who.UID] = who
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
	return p.asOwnerOf(pid, func() error { return syscall.Kill(pid, signal) })
}

func (p *people) noteStranger(who link.Account) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, known := p.strangers[uint32(who.UID)]; known || p.Accounts != Switched || who.UID == p.own.UID {
		return
	}
	if p.strangers == nil {
		p.strangers = map[uint32]time.Time{}
	}
	p.strangers[uint32(who.UID)] = time.Now().Add(-50 * time.Millisecond) // files are stamped by a clock that lags
}

// giveBack makes the user the owner of what other accounts have written in the host's folders.
func (p *people) giveBack() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, dir := range p.shared {
		if len(p.strangers) > 0 {
			p.giveBackIn(unix.AT_FDCWD, dir, 0)
		}
	}
}

func (p *people) giveBackIn(parent int, name string, depth int) {
	const maxDepth = 512
	var info unix.Stat_t
	if unix.Fstatat(parent, name, &info, unix.AT_SYMLINK_NOFOLLOW) != nil {
		return
	}
	if since, ran := p.strangers[info.Uid]; ran && info.Ctim.Nano() >= since.UnixNano() {
		_ = unix.Fchownat(parent, name, p.own.UID, p.own.GID, unix.AT_SYMLINK_NOFOLLOW)
	}
	if info.Mode&unix.S_IFMT != unix.S_IFDIR || depth > maxDepth {
		return
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	for _, name := range names {
		p.giveBackIn(fd, name, depth+1)
	}
}
