//go:build !linux

package container

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hutch/hutch/internal/link"
)

// Here an engine is always in a virtual machine.
func isThisKernel(string) bool { return false }

// offer is always nil, since no socket leads into that machine.
type offer struct{}

func offerDirect(string) *offer { return nil }
func (*offer) withdraw()        {}

func (*offer) accept() (link.Transport, error) {
	return link.Transport{}, errors.New("the guest has connected to something else")
}

func refuseLinks(path string) error {
	found, err := filepath.EvalSymlinks(path)
	if err == nil && found != path {
		err = fmt.Errorf("open %s: a link is in the way", path)
	}
	return err
}

// identifySource has only the time, which is all that tells across machines.
func identifySource(path string) (identity, error) {
	if err := refuseLinks(path); err != nil {
		return identity{}, err
	}
	info, err := os.Lstat(path)
	if err != nil {
		return identity{}, err
	}
	return identity{Changed: info.ModTime().Unix()}, nil
}

// createBeneath makes a path and its parents. What is in the way is renamed, and a link planted meanwhile cannot lead out of top.
func createBeneath(top, path string, dir bool) error {
	if err := refuseLinks(top); err != nil {
		return err
	}
	root, err := os.OpenRoot(top)
	if err != nil {
		return err
	}
	defer root.Close()
	names := strings.Split(strings.TrimPrefix(filepath.ToSlash(path), "/"), "/")
	for i := range names {
		if err := createIn(root, filepath.Join(names[:i+1]...), dir || i < len(names)-1); err != nil {
			return err
		}
	}
	return nil
}

func createIn(root *os.Root, name string, dir bool) error {
	if info, err := root.Lstat(name); err == nil {
		if dir && info.IsDir() || !dir && info.Mode().IsRegular() {
			return nil
		}
		if err := root.Rename(name, name+".moved-"+rand.Text()[:6]); err != nil {
			return err
		}
	}
	var err error
	if dir {
		err = root.Mkdir(name, 0o755)
	} else {
		var file *os.File
		file, err = root.OpenFile(name, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o644)
		file.Close()
	}
	if errors.Is(err, fs.ErrExist) {
		return nil // a sandbox beside this one was quicker
	}
	return err
}
