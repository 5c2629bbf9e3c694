package share

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/testkit"
)

// inKernel runs a script in /work of the served tree, which this machine's kernel mounts in a namespace of the script's own.
// The script's `host` calls between, whose result is the server from then on.
func inKernel(t *testing.T, s *Server, script string, between func() *Server) {
	t.Helper()
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil || os.Geteuid() != 0 {
		closeFD(fd)
		t.Skip("only root can mount FUSE; the tests of the protocol cover the refusals")
	}
	device := os.NewFile(uintptr(fd), "fuse")
	defer device.Close()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	testkit.Check(t, err)
	own, other := os.NewFile(uintptr(pair[0]), "own"), os.NewFile(uintptr(pair[1]), "other")
	defer own.Close()
	cmd := exec.Command(testkit.Require(t, "bash", "install bash"), "-c", `set -euo pipefail
		trap 'echo "failed: $BASH_COMMAND"' ERR
		host() { echo >&4; read -r <&4; }
		refused() { local want=$1 said; shift; if said=$(eval "$@" 2>&1) || [[ $said != *$want* ]]; then echo "$*: $said"; exit 1; fi; }
		mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0,allow_other,nosuid,nodev hutch "$TOP"
		exec 3<&-
		host
		cd "$TOP/work"
		`+script)
	cmd.Env = append(os.Environ(), "TOP="+testkit.TempDir(t), "LC_ALL=C", "HOME="+testkit.TempDir(t))
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{device, other}, &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	err = cmd.Start()
	if other.Close(); errors.Is(err, unix.EPERM) {
		t.Skip("this root cannot mount; the tests of the protocol cover the refusals")
	}
	testkit.Check(t, err)
	var current atomic.Pointer[Server]
	var turn sync.RWMutex
	var relays sync.WaitGroup
	current.Store(s)
	relay := func() {
		for buffer := make([]byte, MaxMessage); ; {
			n, err := unix.Read(fd, buffer)
			if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) {
				continue
			} else if err != nil {
				return
			}
			turn.RLock()
			if reply := current.Load().Handle(buffer[:n]); reply != nil {
				if _, err := unix.Write(fd, reply); errors.Is(err, unix.EINVAL) {
					t.Errorf("the kernel refused the reply to %x", buffer[:inHeaderSize])
				}
			}
			turn.RUnlock()
		}
	}
	for mounted := false; ; mounted = true {
		if _, err := own.Read(make([]byte, 1)); err != nil {
			break
		} else if mounted {
			turn.Lock()
			current.Store(between())
			turn.Unlock()
		} else {
			relays.Go(relay)
			relays.Go(relay)
		}
		_, _ = own.WriteString("\n")
	}
	if err := cmd.Wait(); err != nil {
		t.Errorf("%v:\n%s", err, output.String())
	}
	relays.Wait()
}

func TestProgramsWorkInAShare(t *testing.T) {
	for name, script := range map[string]string{
		"files": `
			echo one > a; echo two >> a; [[ $(<a) == $'one\ntwo' ]]
			echo new > b; mv b a; [[ $(<a) == new && ! -e b ]]
			mkdir -p d/e; ln a d/hard; ln -s ../a d/soft; [[ $(<d/soft) == new && $(stat -c %h a) == 2 && a -ef d/hard ]]
			(cd d/e; mv ../../d ../../moved; echo x > here; [[ -e ../../moved/e/here ]])
			touch -d '2001-02-03 04:05:06.123456789' a; [[ $(stat -c %y a) == '2001-02-03 04:05:06.123456789'* ]]
			[[ ! -x a ]]; chmod 6777 a; [[ -x a && $(stat -c %a a) == 777 ]]
			truncate -s 2 a; [[ $(<a) == ne ]]; sync a .
			echo odd > $'\xff\xfe'; [[ $(cat $'\xff'*) == odd ]]
			head -c 3000000 /dev/urandom > ~/big; dd if=~/big of=big bs=2M status=none; cmp big ~/big
			cp /bin/echo program; [[ $(./program ran) == ran ]]
			[[ $(stat -f -c %b .) -gt 0 ]]
			mkdir many; (cd many; touch $(seq 700)); [[ $(ls many | wc -l) == 700 ]]
			rm -r ./*; [[ -z $(ls -A) ]]`,
		"unlinked": `
			exec 5<>gone; rm gone; echo kept >&5; [[ $(cat /dev/fd/5) == kept && $(stat -L -c %h /dev/fd/5) == 0 ]]
			mkfifo pipe; exec 6<>pipe; rm pipe; echo through >&6; [[ $(head -n 1 <&6) == through && -p /dev/fd/6 ]]`,
		"replaced": `
			echo 0 > f; (for n in $(seq 100); do echo $n > new; mv new f; done; touch done) &
			until [[ -e done ]]; do read -r < f; done; wait $!`,
		"git": `
			git init -q r; cd r; git config user.name n; git config user.email n@example.test
			seq 1000 > f; git add f; git commit -qm one; git mv f g; git commit -qm two; git gc -q; git fsck
			git clone -q . ../copy; cmp g ../copy/g; [[ -z $(git status --porcelain) ]]`,
		"python3": `python3 - <<-'END'
			import mmap, os, socket, sqlite3
			listener = socket.socket(socket.AF_UNIX); listener.bind("s"); listener.listen()
			client = socket.socket(socket.AF_UNIX); client.connect("s"); client.send(b"x"); assert listener.accept()[0].recv(1) == b"x"
			with open("m", "a+b", buffering=0) as f:
			    f.write(b"abc"); m = mmap.mmap(f.fileno(), 3); m[0:1] = b"X"; m.flush(); m.close()
			assert open("m").read() == "Xbc"
			a, b = sqlite3.connect("db"), sqlite3.connect("db", timeout=0)
			a.executescript("pragma journal_mode=wal; create table t(n)"); a.execute("insert into t values (7)")
			try: b.execute("insert into t values (8)"); raise SystemExit("not locked")
			except sqlite3.OperationalError: b.rollback()
			a.commit(); assert b.execute("select n from t").fetchall() == [(7,)]
			END`,
		"overlay": `
			mkdir -p lower/d ~/layers; echo old > lower/d/f; mount -t tmpfs tmpfs ~/layers; mkdir ~/layers/{upper,work,merged}
			mount -t overlay overlay -o "lowerdir=$PWD/lower,upperdir=$HOME/layers/upper,workdir=$HOME/layers/work" ~/layers/merged
			echo new >> ~/layers/merged/d/f; [[ $(<~/layers/merged/d/f) == $'old\nnew' && $(<lower/d/f) == old ]]`,
	} {
		t.Run(name, func(t *testing.T) {
			if name == "git" || name == "python3" {
				testkit.Require(t, name, "install "+name)
			}
			s, err := New([]backend.Mount{{Kind: backend.Shared, Source: testkit.TempDir(t), Target: "/work", Writable: true}}, link.Account{}, nil)
			testkit.Check(t, err)
			defer s.Close()
			inKernel(t, s, script, nil)
		})
	}
}

func TestKernelSeesThePlanAndTheHostsEdits(t *testing.T) {
	dir := testkit.TempDir(t)
	for _, name := range []string{"work/app/.env", "work/hooks/pre", "work/.git/real", "work/edited", "private/own"} {
		testkit.Write(t, filepath.Join(dir, name), "host")
	}
	s, err := New([]backend.Mount{
		{Kind: backend.Shared, Source: dir + "/work", Target: "/work", Writable: true},
		{Kind: backend.Private, Source: dir + "/private", Target: "/work/.git", Writable: true},
		{Kind: backend.Memory, Target: "/work/cache"},
		{Kind: backend.Seal, Target: "/work/hooks"},
		{Kind: backend.Hide, Target: "/work/app/.env"},
	}, link.Account{}, nil)
	testkit.Check(t, err)
	defer s.Close()
	inKernel(t, s, `
		[[ $(ls ..) == work && $(ls .git) == own && -f app/.env && -z $(<app/.env) && $(<hooks/pre) == host && $(<edited) == host ]]
		refused Read-only 'echo x > app/.env'; refused Read-only touch hooks/new; refused Read-only mkdir ../x; [[ ! -w hooks/pre && -w edited ]]
		refused busy mv app other; refused busy rm app/.env; refused cross-device ln hooks/pre mine
		mount -t tmpfs tmpfs cache; touch cache/x
		host
		[[ $(<edited) == 'edited by the host' && -z $(<app/.env) && -e cache/x ]]`,
		func() *Server {
			testkit.Write(t, dir+"/work/edited", "edited by the host")
			testkit.Check(t, os.Rename(testkit.Write(t, dir+"/new", "secret"), dir+"/work/app/.env"))
			return s
		})
}

func TestKernelCarriesOnWithARestoredServer(t *testing.T) {
	dir := testkit.TempDir(t)
	mounts := []backend.Mount{{Kind: backend.Shared, Source: dir, Target: "/work", Writable: true}}
	s, err := New(mounts, link.Account{}, nil)
	testkit.Check(t, err)
	inKernel(t, s, `mkdir -p a/b; cd a/b; exec 5>log 6>lost; echo before >&5; host; echo after >&5; echo here > beside; refused Stale 'echo x >&6'`,
		func() *Server {
			saved, err := s.Save()
			if err = errors.Join(err, s.Close(), os.Remove(dir+"/a/b/lost")); err == nil {
				var restored *Server
				if restored, err = New(mounts, link.Account{}, saved); err == nil {
					s = restored
				}
			}
			if err != nil {
				t.Error(err)
			}
			return s
		})
	s.Close()
	if got := testkit.Read(t, dir+"/a/b/log") + testkit.Read(t, dir+"/a/b/beside"); got != "before\nafter\nhere\n" {
		t.Errorf("the files hold %q", got)
	}
}
