// Package account reads the text of an /etc/passwd and an /etc/group.
package account

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
)

// ServiceID is the uid and the gid of a server that must not be root.
const ServiceID = 999

// maxFile bounds each of the two.
const maxFile = 16 << 20

// Files holds both.
type Files struct{ Passwd, Group string }

// Read returns those of this process's /etc. One that cannot be read is empty.
func Read() Files {
	passwd, _ := hostpath.ReadFile("/etc/passwd", maxFile)
	group, _ := hostpath.ReadFile("/etc/group", maxFile)
	return Files{string(passwd), string(group)}
}

// Line returns the fields of the first line that has value in a column, or empty ones.
func Line(text string, column int, value string) (fields [7]string) {
	for line := range strings.Lines(text) {
		if parts := strings.Split(strings.TrimSuffix(line, "\n"), ":"); len(parts) > 2 && parts[column] == value {
			copy(fields[:], parts)
			break
		}
	}
	return fields
}

// The columns of both files.
const (
	NameColumn = 0
	IDColumn   = 2
)

// ByID leaves the Name empty if no line has the uid.
func (f Files) ByID(uid, gid int) link.Account {
	return link.Account{UID: uid, GID: gid, Name: Line(f.Passwd, IDColumn, strconv.Itoa(uid))[NameColumn]}
}

func number(text string) (int, bool) {
	n, err := strconv.ParseUint(text, 10, 31)
	return int(n), err == nil
}

// Find takes NAME or UID, with :GROUP or :GID if need be.
func (f Files) Find(text string) (link.Account, error) {
	user, group, hasGroup := strings.Cut(text, ":")
	if user == "root" {
		user = "0" // even where there is no file
	}
	line := Line(f.Passwd, NameColumn, user)
	uid, known := number(cmp.Or(line[IDColumn], user))
	if !known {
		return link.Account{}, hint.Wrap(fmt.Errorf("there is no account %.40q inside", user), "--user takes a name from its /etc/passwd, or UID[:GID]")
	}
	if line[NameColumn] == "" {
		line = Line(f.Passwd, IDColumn, strconv.Itoa(uid))
	}
	if !hasGroup {
		group = cmp.Or(line[3], strconv.Itoa(uid))
	}
	gid, known := number(cmp.Or(Line(f.Group, NameColumn, group)[IDColumn], strings.Replace(group, "root", "0", 1)))
	if !known {
		return link.Account{}, hint.Wrap(fmt.Errorf("there is no group %.40q inside", group), "--user takes a group from its /etc/group, or UID:GID")
	}
	return link.Account{UID: uid, GID: gid, Name: line[NameColumn]}, nil
}

// Groups returns the others that an account is a member of.
func (f Files) Groups(name string) (gids []uint32) {
	for line := range strings.Lines(f.Group) {
		parts := strings.Split(strings.TrimSuffix(line, "\n"), ":")
		if len(parts) == 4 && name != "" && slices.Contains(strings.Split(parts[3], ","), name) {
			if gid, valid := number(parts[IDColumn]); valid {
				gids = append(gids, uint32(gid))
			}
		}
	}
	return gids
}
