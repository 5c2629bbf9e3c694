package guest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/hutch/hutch/internal/account"
	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
)

// moveIn fits an image out for its user.
func (g *guest) moveIn(setup link.Setup) (err error) {
	if setup.Account == nil {
		return nil
	}
	own := *setup.Account
	switch {
	case !setup.Made:
		addAccount(own)
	case g.Accounts == 0: // with no image, the keeper sends the files
		g.Accounts, g.people.Accounts = Renumbered, Renumbered
	default:
		if err := insistOn(own); err != nil {
			return fmt.Errorf("make the account %s: %w", own.Name, err)
		}
	}
	if g.people.own, g.people.usual = own, own; setup.RunAs != "" {
		if g.people.usual, err = account.Read().Find(setup.RunAs); err != nil {
			return err
		}
	}
	if g.Accounts == Switched {
		g.files.readers = &g.people.usual.GID
	}
	for _, l := range setup.Links {
		_ = place(l) // the variables name the same file
	}
	for _, l := range g.Links {
		// As the user, in the user's folders: an earlier process may have left a link on the way.
		who := link.Account{}
		if hostpath.WithinAny(l.At, g.Shared) {
			who = own
		}
		if err := g.people.actAs(who, func() error { return place(l) }); err != nil {
			return fmt.Errorf("put %s in the sandbox: %w", l.At, err)
		}
	}
	return nil
}

// addAccount goes without if the files cannot be written: most programs need no name.
func addAccount(a link.Account) {
	files := account.Read()
	appendLine := func(path, text string, id int, rest string) {
		name := a.Name
		if account.Line(text, account.NameColumn, name)[account.NameColumn] != "" {
			name += strconv.Itoa(id)
		}
		if account.Line(text, account.IDColumn, strconv.Itoa(id))[account.IDColumn] != "" {
			return
		}
		line := fmt.Sprintf("%s:x:%d:%s\n", name, id, rest)
		if text != "" && !strings.HasSuffix(text, "\n") {
			line = "\n" + line
		}
		if file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0o644); err == nil {
			_, _ = file.WriteString(line)
			file.Close()
		}
	}
	appendLine("/etc/passwd", files.Passwd, a.UID, fmt.Sprintf("%d::%s:%s", a.GID, a.Home, usableShell(a.Shell)))
	appendLine("/etc/group", files.Group, a.GID, "")
}

// insistOn puts an account first, since the first line with an id gives it its name.
func insistOn(a link.Account) error {
	files := account.Read()
	putFirst := func(path, text string, id int, rest string) error {
		first := fmt.Sprintf("%s:x:%d:%s\n", a.Name, id, rest)
		if strings.HasPrefix(text, first) {
			return nil
		}
		others := slices.DeleteFunc(slices.Collect(strings.Lines(text)), func(line string) bool { return strings.HasPrefix(line, a.Name+":") })
		_ = os.Remove(path + "+")
		return cmp.Or(os.MkdirAll("/etc", 0o755), os.WriteFile(path+"+", []byte(first+strings.Join(others, "")), 0o644), os.Rename(path+"+", path))
	}
	return cmp.Or(putFirst("/etc/passwd", files.Passwd, a.UID, fmt.Sprintf("%d::%s:%s", a.GID, a.Home, usableShell(a.Shell))), putFirst("/etc/group", files.Group, a.GID, ""))
}

func usableShell(shell string) string {
	if _, err := os.Stat(shell); err != nil {
		return "/bin/sh"
	}
	return shell
}

// place keeps a file that is in the way, under another name.
func place(l link.Symlink) error {
	if text, _ := os.Readlink(l.At); text == l.Text {
		return nil
	}
	if info, err := os.Lstat(l.At); err == nil && info.Size() > 0 && info.Mode()&os.ModeSymlink == 0 {
		if err := os.Rename(l.At, l.At+".before-hutch"); err != nil {
			return err
		}
	}
	_ = os.Remove(l.At)
	return cmp.Or(os.MkdirAll(filepath.Dir(l.At), 0o755), os.Symlink(l.Text, l.At))
}

// withImageEnv adds the variables that the keeper has not set, and puts the image's PATH in the place of the usual one.
func withImageEnv(env, image []string) []string {
	for _, entry := range image {
		name, value, _ := strings.Cut(entry, "=")
		if rest, usual := strings.CutPrefix(variable(env, "PATH"), backend.UsualPath); name == "PATH" && usual {
			env = setVariable(env, name, value+rest)
		} else if !slices.ContainsFunc(env, func(set string) bool { return strings.HasPrefix(set, name+"=") }) {
			env = append(env, entry)
		}
	}
	return env
}

// fitImage puts in what only the inside knows: the account's name, and which shell there is.
func (g *guest) fitImage(args, env []string, who link.Account) []string {
	if g.Accounts == 0 && g.Visitor == "" {
		return env
	}
	env = withImageEnv(env, g.ImageEnv)
	if shell := variable(env, "SHELL"); shell != "" {
		if env = setVariable(env, "SHELL", usableShell(shell)); len(args) == 1 && args[0] == shell {
			args[0] = usableShell(shell)
		}
	}
	if g.Visitor != "" {
		if home, set := os.LookupEnv("HOME"); set && variable(env, "HOME") == "" {
			env = setVariable(env, "HOME", home)
		}
		return env
	}
	if name := account.Read().ByID(who.UID, who.GID).Name; name != "" {
		env = setVariable(setVariable(env, "USER", name), "LOGNAME", name)
	}
	return env
}
