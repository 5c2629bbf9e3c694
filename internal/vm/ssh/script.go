package ssh

import (
	"bufio"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/vm"
)

//go:embed machine.sh
var script string

// mark sets the script's lines apart from what a login shell prints, of which maxNoise is put up with.
const mark, maxNoise = "hutch-says ", 64 << 10

var errOutOfTurn = errors.New("it does not answer as hutch's script does")

// refusal is the script's reason for giving up.
type refusal struct{ kind, detail string }

// refusals have what is wrong, given the detail, and the next step.
var refusals = map[string][2]string{
	"root":   {"the shell there has the user id %s, and not root's", "log in as root, or as a user whom sudo lets become root"},
	"arch":   {"it is %s, which this hutch cannot run on", "use a Linux machine with this computer's architecture"},
	"tool":   {"it has no %s", "install coreutils or busybox there"},
	"kernel": {"its kernel has no %s, and modprobe finds none", "boot it with CONFIG_FUSE_FS and CONFIG_OVERLAY_FS, or install its kernel's modules there"},
	"owner":  {"%s could be changed by someone other than root", "make it a folder of root's that nobody else can write"},
	"layer":  {"%s is on an overlay, which cannot hold the changes of another", "mount a disk or a tmpfs there, with the mode 700"},
	"write":  {"%s cannot be written", "free some space there, or mount a disk or a tmpfs at " + stateDir + ", with the mode 700"},
	"noexec": {"%s cannot be run", "mount its file system without noexec"},
	"busy":   {"the process %s of this sandbox's last start will not end", "end it there, or restart the machine"},
}

func (r refusal) Error() string { return fmt.Sprintf(refusals[r.kind][0], r.detail) }

// call runs a function of the script. Its arguments need no quotes.
//
// A shell reads ahead, so nothing more may be sent until the script has spoken.
func (s *session) call(function string, args ...string) error {
	_, err := fmt.Fprintf(s, "state=%s\n%s\n%s %s; exit\n", stateDir, script, function, strings.Join(args, " "))
	return err
}

// next returns the script's next line.
func (s *session) next() (word, detail string, err error) {
	for noise := 0; noise < maxNoise; {
		line, err := s.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			break
		} else if err != nil {
			return "", "", err
		}
		_, said, marked := strings.Cut(string(line), mark)
		if noise += len(line); !marked {
			continue
		}
		var printable vm.Tail
		fmt.Fprint(&printable, said)
		word, detail, _ = strings.Cut(printable.String(), " ")
		if _, refused := refusals[word]; refused {
			return "", "", refusal{word, detail}
		}
		return word, detail, nil
	}
	return "", "", errOutOfTurn
}

func (s *session) expect(want string) error {
	word, _, err := s.next()
	if err == nil && word != want {
		return errOutOfTurn
	}
	return err
}

// explain is for a session that has ended. It finds the next step in ssh's words, which only the hint depends on.
func (s *session) explain(err error) error {
	const sshFailed = 255
	words, status, login := strings.ReplaceAll(s.LastWords(), "\n", "; "), s.command.ProcessState.ExitCode(), s.to.byHand()
	next := "check that `" + login + "` gives a shell with no prompt"
	refused, isRefusal := errors.AsType[refusal](err)
	switch {
	case isRefusal:
		next = refusals[refused.kind][1]
	case !errors.Is(err, io.EOF) && !errors.Is(err, syscall.EPIPE):
	case status < 0:
		err = errors.New("ssh was killed")
	case status == sshFailed && strings.Contains(words, "has changed and you have requested strict checking"):
		err = errors.New("its host key has changed")
		next = "if you have replaced the machine, remove the old key with `ssh-keygen -R`, then run `" + login + "` and compare the fingerprint; if not, someone may be posing as it"
	case status == sshFailed && strings.Contains(words, "Host key verification failed"):
		err, next = errors.New("its host key is not known"), "run `"+login+"` once, and accept the key if its fingerprint is the machine's"
	case status == sshFailed && strings.Contains(words, "Permission denied ("):
		err, next = errors.New("it refused the login"), "hutch answers no prompt: load your key with `ssh-add`, or name it in ~/.ssh/config; "+next
	case status == sshFailed:
		err, next = errors.New("ssh failed"), "start the machine and its sshd; "+next
	case s.to.user != "root" && strings.Contains(words, "sudo"):
		err = fmt.Errorf("%s cannot become root with `sudo -n`", s.to.user)
		next = "log in as root, or install sudo there and add `" + s.to.user + " ALL=(root) NOPASSWD: ALL` to its sudoers"
	default:
		err = fmt.Errorf("its shell ended with status %d", status)
	}
	if words != "" {
		err = fmt.Errorf("%w: %s", err, words)
	}
	return hint.Wrap(fmt.Errorf("join %s: %w", s.to.host, err), next)
}
