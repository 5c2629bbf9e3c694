package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
)

// account is the user, who is the same inside.
type account struct {
	uid, gid    int
	name, group string
	fullName    string
	// home is as $HOME spells it, and homeLinks lead from there to realHome.
	home, realHome string
	homeLinks      []hostpath.Link
	shell          string
}

// HomeDir returns the user's home folder, or "" if nothing names one.
func HomeDir() string {
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		return filepath.Clean(home)
	}
	return lookUp("/etc/passwd", os.Geteuid())[5]
}

func currentAccount() (account, error) {
	a := account{uid: os.Geteuid(), gid: os.Getegid(), home: HomeDir()}
	// An account from a directory service is not in the files, but its session names it.
	entry := lookUp("/etc/passwd", a.uid)
	a.name, a.fullName = cmp.Or(entry[0], os.Getenv("USER"), os.Getenv("LOGNAME"), "user"), entry[4]
	a.group = cmp.Or(lookUp("/etc/group", a.gid)[0], a.name)
	a.shell = cmp.Or(os.Getenv("SHELL"), entry[6], "/bin/sh")
	if a.realHome = a.home; !filepath.IsAbs(a.home) || a.home == "/" || strings.ContainsAny(a.name+a.home+a.shell, ":\n") {
		return a, hint.Wrap(errors.New("HOME does not name a home folder"), "set HOME to a folder of your own")
	}
	if found, err := (hostpath.Resolver{}).Resolve(a.home); err == nil {
		a.realHome, a.homeLinks = found.Path, found.Links
	}
	return a, nil
}

// lookUp returns the fields of the line with this id, or empty ones.
func lookUp(file string, id int) (fields [7]string) {
	data, _ := hostpath.ReadFile(file, 16<<20)
	wanted := strconv.Itoa(id)
	for line := range strings.Lines(string(data)) {
		if parts := strings.Split(strings.TrimSuffix(line, "\n"), ":"); len(parts) > 2 && parts[2] == wanted {
			copy(fields[:], parts)
			break
		}
	}
	return fields
}

// etcFiles returns the files of /etc that the sandbox has its own version of.
// Every other account appears as nobody.
func (a account) etcFiles() []link.File {
	passwd := fmt.Sprintf("%s:x:%d:%d:%s:%s:%s\n", a.name, a.uid, a.gid, a.fullName, a.home, a.shell)
	group := fmt.Sprintf("%s:x:%d:\n", a.group, a.gid)
	if a.uid != 0 {
		passwd += "root:x:0:0:root:/root:/bin/sh\n"
	}
	if a.gid != 0 {
		group += "root:x:0:\n"
	}
	return []link.File{
		{Name: "passwd", Head: []byte(passwd + "nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n")},
		{Name: "group", Head: []byte(group + "nogroup:x:65534:\n")},
		{Name: "hosts", Head: []byte("127.0.0.1 localhost " + hostname + "\n::1 localhost ip6-localhost\n")},
		{Name: "hostname", Head: []byte(hostname + "\n")},
		{Name: "resolv.conf", Head: []byte("nameserver " + capture.Self.String() + "\n")},
		{Name: "nsswitch.conf", Head: []byte("passwd: files\ngroup: files\nhosts: files dns\n")},
	}
}
