// Package child starts the hutch program as a child process with a link to it.
// It serves the backends whose guest runs on this kernel.
package child

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/link"
)

// Transport reaches the child.
func (p *Process) Transport() link.Transport { return p.transport }

// lastWordsPatience bounds the wait for a child that says nothing.
const lastWordsPatience = 200 * time.Millisecond

func firstLine(stderr *os.File) string {
	text := make([]byte, 1024)
	n, _ := stderr.Read(text)
	line, _, _ := strings.Cut(string(text[:n]), "\n")
	return strings.TrimPrefix(line, "hutch: ")
}

// Attach is the child's side of Start. args are those after the entry's name.
func Attach(args []string) (link.Transport, error) {
	if len(args) == 0 || args[0] != strconv.Itoa(link.Version) {
		return link.Transport{}, fmt.Errorf("this program speaks version %d of the link, and its caller another", link.Version)
	}
	if err := closeLeakedToGuest(); err != nil {
		return link.Transport{}, err
	}
	return link.Inherited()
}
