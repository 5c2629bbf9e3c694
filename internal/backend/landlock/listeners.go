//go:build linux

package landlock

import (
	"os"
	"strconv"
	"strings"
)

// abstractListeners returns the inodes of those with a name, which starts with an @.
func abstractListeners(name string) (inodes []uint64) {
	const listening = "00010000"
	if strings.Contains(name, "\n") {
		return nil // its line could not be told from a forged one
	}
	table, _ := os.ReadFile("/proc/self/net/unix")
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		if len(fields) > 7 && fields[3] == listening && strings.HasSuffix(line, " "+strings.ReplaceAll(name, "\x00", "@")+"\n") {
			inode, _ := strconv.ParseUint(fields[6], 10, 64)
			inodes = append(inodes, inode)
		}
	}
	return inodes
}
