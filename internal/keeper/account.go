package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	accounts "github.com/hutch/hutch/internal/account"

	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
)

// account is the user, as they are inside.
type account struct {
	uid, gid    int
	name, group string
	fullName    string
	// home is as $HOME spells it, and homeLinks lead from there to realHome.
	home, realHome string
	homeLinks      []hostpath.Link
	// madeHome is that of --account. Without one, the private home is where the host's is.
	madeHome string
	shell    string
}

// HomeDir returns the user's home folder, or "" if nothing names one.
func HomeDir() string {
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		return filepath.Clean(home)
	}
	home, _ := os.UserHomeDir()
	if !filepath.IsAbs(home) {
		home = lookUp("/etc/passwd", os.Geteuid())[5]
	}
	return home
}

func currentAccount() (account, error) {
	a := account{uid: os.Geteuid(), gid: os.Getegid(), home: HomeDir()}
	// An account from a directory service is not in the files, but its session names it.
	entry := lookUp("/etc/passwd", a.uid)
	a.name, a.fullName = cmp.Or(entry[0], os.Getenv("USER"), os.Getenv("LOGNAME"), os.Getenv("USERNAME"), "user"), entry[4]
	a.group = cmp.Or(lookUp("/etc/group", a.gid)[0], a.name)
	a.shell = cmp.Or(os.Getenv("SHELL"), entry[6], usualShell())
	if a.realHome = a.home; !filepath.IsAbs(a.home) || isRoot(a.home) || runtime.GOOS == "linux" && strings.ContainsAny(a.name+a.home+a.shell, ":\n") {
		return a, hint.Wrap(errors.New("HOME does not name a home folder"), "set HOME to a folder of your own")
	}
	if found, err := (hostpath.Resolver{}).Resolve(a.home); err == nil {
		a.realHome, a.homeLinks = found.Path, found.Links
	}
	return a, nil
}

// insideHome is $HOME inside, and homeMount is where the private home is mounted.
func (a account) insideHome() string { return cmp.Or(a.madeHome, a.home) }
func (a account) homeMount() string  { return cmp.Or(a.madeHome, a.realHome) }

// The ids and the second home of --account.
const (
	madeID   = 1000
	rootHome = "/root"
)

// checkAccount comes before the backend is opened.
func (p *plan) checkAccount() error {
	name := p.policy.Account
	switch {
	case name == "":
		return nil
	case len(name) > 32 || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789_-") != "" || name[0] < 'a' || name == "root" || name == "nobody":
		return hint.Wrap(fmt.Errorf("--account cannot be %.40q", name), "choose a new name: a small letter, then up to 31 more, digits, - or _")
	case p.policy.User != "":
		return hint.Wrap(errors.New("--account and --user both say who commands run as"), "drop one of the two")
	case !p.walled || p.traits != nil:
		return p.cannotMakeAccount("")
	}
	return nil
}

func (p *plan) cannotMakeAccount(why string) error {
	return hint.Because(hint.Unsupported, fmt.Errorf("--account: the %s backend cannot make one%s", p.backendName, why), "drop it, or use --backend native or native:IMAGE")
}

// makeAccount renames the user, once their ids are known.
func (p *plan) makeAccount() error {
	u, name := &p.user, p.policy.Account
	if name == "" && p.inPod() {
		name = podAccount
	} else if name == "" {
		return nil
	}
	if !UsesEngine(p.backendName) { // an engine does not map the owners of files
		u.uid, u.gid = madeID, madeID
	} else if u.uid == 0 {
		return p.cannotMakeAccount(" when you are root there")
	}
	u.name, u.group, u.fullName, u.madeHome = name, name, "", madeHome(name)
	if _, err := os.Stat("/bin/bash"); err == nil {
		u.shell = "/bin/bash"
	}
	return nil
}

func madeHome(name string) string { return "/home/" + name }

// homeOf returns $HOME for a command that runs as user.
func (a account) homeOf(user string) string {
	if name, _, _ := strings.Cut(user, ":"); a.madeHome != "" && (name == "root" || name == "0") {
		return rootHome
	}
	return a.insideHome()
}

// lookUp returns the fields of the line with this id, or empty ones.
func lookUp(file string, id int) (fields [7]string) {
	data, _ := hostpath.ReadFile(file, 16<<20)
	return accounts.Line(string(data), accounts.IDColumn, strconv.Itoa(id))
}

// become gives the user the ids of one of the host's accounts, or any others. Outside they stay who they are.
func (a *account) become(user string) error {
	if user == "" {
		return nil
	}
	found, err := accounts.Read().Find(user)
	a.takeIDs(found)
	return err
}

func (a *account) takeIDs(other link.Account) {
	if other.Name != "" || other.UID != a.uid {
		a.name = cmp.Or(other.Name, "user")
	}
	if other.GID != a.gid {
		a.group = a.name
	}
	a.uid, a.gid = other.UID, other.GID
}

// loginProfile stands in for the host's, which would replace PATH in a login shell, and so drop every tool outside /usr.
const loginProfile = `for part in /usr/local/bin /usr/bin /bin /usr/local/sbin /usr/sbin /sbin "$HOME/.local/bin"; do
	case :$PATH: in *:$part:*) ;; *) PATH=${PATH:+$PATH:}$part ;; esac
done
export PATH LANG="${LANG:-C.UTF-8}"
if [ "${PS1-}" ] && [ "${BASH-}" ] && [ -r /etc/bash.bashrc ]; then . /etc/bash.bashrc; fi
for part in /etc/profile.d/*.sh; do
	if [ -r "$part" ]; then . "$part"; fi
done
unset part
`

// etcFiles returns the files of /etc that the sandbox has its own version of.
// Every other account appears as nobody.
func (a account) etcFiles() []link.File {
	passwd := fmt.Sprintf("%s:x:%d:%d:%s:%s:%s\n", a.name, a.uid, a.gid, a.fullName, a.insideHome(), a.shell)
	group := fmt.Sprintf("%s:x:%d:\n", a.group, a.gid)
	if a.uid != 0 {
		passwd += "root:x:0:0:root:/root:/bin/sh\n"
	}
	if a.gid != 0 {
		group += "root:x:0:\n"
	}
	files := networkFiles()
	if _, err := os.Stat("/etc/profile"); err == nil && a.madeHome != "" {
		files = append(files, link.File{Name: "profile", Head: []byte(loginProfile)})
	}
	return append(files,
		link.File{Name: "passwd", Head: []byte(passwd + "nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n")},
		link.File{Name: "group", Head: []byte(group + "nogroup:x:65534:\n")},
		link.File{Name: "nsswitch.conf", Head: []byte("passwd: files\ngroup: files\nhosts: files dns\n")},
	)
}

// etcFiles leaves an image its own accounts.
func (p *plan) etcFiles() []link.File {
	if p.traits != nil {
		return nil
	}
	if p.onImage() {
		return networkFiles()
	}
	return p.user.etcFiles()
}

func networkFiles() []link.File {
	return []link.File{
		{Name: "hosts", Head: []byte("127.0.0.1 localhost " + hostname + "\n::1 localhost ip6-localhost\n")},
		{Name: "hostname", Head: []byte(hostname + "\n")},
		{Name: "resolv.conf", Head: []byte("nameserver " + capture.Self.String() + "\n")},
	}
}

func (a account) ids() link.Account { return link.Account{UID: a.uid, GID: a.gid} }

func isRoot(path string) bool { return filepath.Dir(path) == path }

func (a account) entry() *link.Account {
	return &link.Account{UID: a.uid, GID: a.gid, Name: a.name, Home: a.insideHome(), Shell: a.shell}
}
