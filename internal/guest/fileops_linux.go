package guest

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/hostpath"
)

const noFollow = unix.O_NOFOLLOW

func isProcessFile(file *os.File) bool {
	var system unix.Statfs_t
	return unix.Fstatfs(int(file.Fd()), &system) != nil || system.Type == unix.PROC_SUPER_MAGIC
}

// ownerNames reads the accounts once, and only if they are needed.
func ownerNames() func(fs.FileInfo) (owner, group string) {
	names := func(file string) func() map[string]string {
		return sync.OnceValue(func() map[string]string {
			text, _ := hostpath.ReadFile(file, 1<<20)
			byID := map[string]string{}
			for line := range strings.Lines(string(text)) {
				if fields := strings.Split(line, ":"); len(fields) > 2 && byID[fields[2]] == "" {
					byID[fields[2]] = fields[0]
				}
			}
			return byID
		})
	}
	users, groups := names("/etc/passwd"), names("/etc/group")
	return func(info fs.FileInfo) (string, string) {
		stat := info.Sys().(*syscall.Stat_t)
		uid, gid := fmt.Sprint(stat.Uid), fmt.Sprint(stat.Gid)
		return cmp.Or(users()[uid], uid), cmp.Or(groups()[gid], gid)
	}
}
