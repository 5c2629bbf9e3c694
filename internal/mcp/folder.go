package mcp

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hutch/hutch"
)

// Folder is one of the host's that upload may read. It is held open, so that nothing can be put in its place.
type Folder struct {
	// Root's name is the real path.
	Root *os.Root
	// Named is the absolute path that the user knows it by.
	Named string
}

func (s *server) folderNames() (names []string) {
	for _, folder := range s.UploadFrom {
		names = append(names, folder.Named)
	}
	return names
}

func (s *server) openOnHost(ctx context.Context, path string) (*os.File, error) {
	for _, folder := range s.UploadFrom {
		for _, top := range []string{folder.Named, folder.Root.Name()} {
			if rest, err := filepath.Rel(top, path); err == nil && filepath.IsLocal(rest) {
				if err := s.checkNotHidden(ctx, filepath.Join(folder.Root.Name(), rest)); err != nil {
					return nil, err
				}
				return openPlain(folder.Root, strings.Split(rest, string(filepath.Separator)))
			}
		}
	}
	next := "send its content, or ask the user to start the server with --upload-from FOLDER"
	if len(s.UploadFrom) > 0 {
		next = "give an absolute path under " + strings.Join(s.folderNames(), " or ")
	}
	return nil, refuse(next, "host_path is in no folder that the user has named")
}

func (s *server) checkNotHidden(ctx context.Context, path string) error {
	e, err := s.client.ExplainSandbox(ctx, s.Sandbox)
	if err != nil {
		return err
	}
	access, err := e.Path(path)
	// What is hidden and not shared counts as absent there. Case is ignored, as some file systems do.
	covers := func(hidden hutch.Grant) bool {
		rest, err := filepath.Rel(strings.ToLower(hidden.What), strings.ToLower(path))
		return err == nil && filepath.IsLocal(rest)
	}
	if access.Access == "hidden" || slices.ContainsFunc(e.Hidden, covers) {
		return refuse("only the user can change that", "the sandbox's policy hides host_path")
	}
	return err
}

// openPlain follows no link at all: one that stays in the folder could still lead to a hidden file.
func openPlain(dir *os.Root, names []string) (*os.File, error) {
	const next = "name a regular file, with no link and no name that starts with a dot on the way"
	name, last := names[0], len(names) == 1
	if strings.HasPrefix(name, ".") {
		return nil, refuse(next, "%q is hidden", name)
	}
	seen, err := dir.Lstat(name)
	if err != nil {
		return nil, err
	}
	if last && !seen.Mode().IsRegular() || !last && !seen.IsDir() {
		return nil, refuse(next, "%q is a link, or of the wrong type", name)
	}
	swapped := refuse("try again", "%q changed while it was opened", name)
	if last {
		file, err := dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // it may be a pipe by now
		if err != nil {
			return nil, err
		}
		if opened, err := file.Stat(); err != nil || !os.SameFile(seen, opened) {
			return nil, errors.Join(swapped, file.Close())
		}
		return file, nil
	}
	below, err := dir.OpenRoot(name)
	if err != nil {
		return nil, err
	}
	defer below.Close()
	if opened, err := below.Stat("."); err != nil || !os.SameFile(seen, opened) {
		return nil, swapped
	}
	return openPlain(below, names[1:])
}
