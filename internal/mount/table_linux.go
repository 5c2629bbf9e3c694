package mount

import (
	"os"
	"slices"
	"strings"
)

// Entry is one of this process's mounts.
type Entry struct {
	Point    string
	ReadOnly bool
}

// Table lists them, the earliest first. It is empty if it cannot be read.
func Table() (entries []Entry) {
	text, _ := os.ReadFile("/proc/self/mountinfo")
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Split(line, " "); len(fields) > 5 {
			entries = append(entries, Entry{unescape.Replace(fields[4]), slices.Contains(strings.Split(fields[5], ","), "ro")})
		}
	}
	return entries
}
