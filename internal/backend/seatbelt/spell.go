package seatbelt

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/hutch/hutch/internal/backend"
)

// speller returns a folder's path as the kernel has it: in the case and the Unicode form that are on the disk,
// and by way of a firmlink if it has one. It fails at any link, which a sandbox beside this one may have planted.
type speller func(dir string) (string, error)

// spell returns the path that the kernel will compare with a rule. Its end may be missing, or a link.
func (folder speller) spell(file string) (string, error) {
	if !path.IsAbs(file) {
		return "", fmt.Errorf("%q is no absolute path", file)
	}
	if slices.ContainsFunc([]string{"/etc", "/tmp", "/var"}, func(link string) bool { return within(file, link) }) {
		file = "/private" + file
	}
	return folder.find(path.Clean(file), true)
}

func (folder speller) find(file string, last bool) (string, error) {
	info, err := os.Lstat(file)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR):
		return "", err
	case err == nil && info.IsDir():
		return folder(file)
	case err == nil && info.Mode()&fs.ModeSymlink != 0 && !last:
		return "", fmt.Errorf("%s is a link", file)
	}
	// A file is not opened: it may be a pipe, and for one with hard links the kernel may give any of the names.
	dir, err := folder.find(path.Dir(file), false)
	if err != nil || info == nil {
		return path.Join(dir, path.Base(file)), err
	}
	return path.Join(dir, nameOnDisk(dir, path.Base(file), info)), nil
}

// nameOnDisk differs from name where a volume ignores case.
func nameOnDisk(dir, name string, file fs.FileInfo) string {
	entries, _ := os.ReadDir(dir)
	if slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == name }) {
		return name
	}
	found := name
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && os.SameFile(info, file) {
			if found = entry.Name(); strings.EqualFold(found, name) {
				break
			}
		}
	}
	return found
}

// rulesFor has neither a port nor a badge.
func (folder speller) rulesFor(program string, plan backend.Plan) (r rules, err error) {
	if r.program, err = folder.spell(program); err != nil {
		return r, err
	}
	own := backend.Mount{Kind: backend.Private, Source: plan.Owner.Dir, Target: plan.Owner.Dir, Writable: true}
	for _, m := range append([]backend.Mount{own}, plan.Mounts...) {
		spelled, err := folder.spell(m.Target)
		if err != nil {
			return r, fmt.Errorf("put %s in the sandbox: %w", m.Target, err)
		}
		if m.Source == m.Target {
			m.Source = spelled
		}
		m.Target = spelled
		r.mounts = append(r.mounts, m)
	}
	return r, nil
}
