//go:build linux

package native

import "golang.org/x/sys/unix"

// legacyPathCalls are the older twins of those in pathCalls.
var legacyPathCalls = map[uint32][]pathArgument{
	unix.SYS_OPEN: {{cwd, 0, opens}}, unix.SYS_CREAT: {{cwd, 0, writes}}, unix.SYS_MKDIR: {{cwd, 0, creates}},
	unix.SYS_STAT: {{cwd, 0, reads}}, unix.SYS_LSTAT: {{cwd, 0, reads}}, unix.SYS_ACCESS: {{cwd, 0, reads}}, unix.SYS_READLINK: {{cwd, 0, reads}},
	unix.SYS_UNLINK: {{cwd, 0, writes}}, unix.SYS_RMDIR: {{cwd, 0, writes}}, unix.SYS_CHMOD: {{cwd, 0, writes}},
	unix.SYS_SYMLINK: {{cwd, 1, creates}}, unix.SYS_RENAME: {{cwd, 0, writes}, {cwd, 1, writes}},
}
