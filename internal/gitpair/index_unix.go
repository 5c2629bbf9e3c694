//go:build unix

package gitpair

import (
	"io/fs"
	"syscall"

	"github.com/hutch/hutch/internal/git"
)

func identity(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

func copyInRoom(g git.Git, index, to string) error {
	_, err := g.Runner.Run(git.Job{Args: []string{"cp", index, to}})
	return err
}
