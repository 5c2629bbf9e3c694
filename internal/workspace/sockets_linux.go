package workspace

import (
	"io/fs"
	"os"
	"strings"

	"github.com/hutch/hutch/internal/hostpath"
)

// HostSockets returns the real paths at which programs on the host are
// listening. A read-only mount does not stop a connection, so those in shared
// folders must be covered. The kernel's list spares a walk, but lacks sockets
// that were bound by a relative path or in another network namespace.
func HostSockets() []string {
	const listening, datagram = "00010000", "0002"
	table, _ := os.ReadFile("/proc/net/unix")
	var paths []string
	for line := range strings.Lines(string(table)) {
		start, path, named := strings.Cut(strings.TrimSuffix(line, "\n"), " /")
		// Each keeper binds by a path that means nothing to another process. Resolving them all would cost each as much as there are.
		if !named || strings.HasPrefix(path, "proc/self/") {
			continue
		}
		if fields := strings.Fields(start); len(fields) != 7 || fields[3] != listening && fields[4] != datagram {
			continue
		}
		if socket, err := (hostpath.Resolver{}).Resolve("/" + path); err == nil && socket.Mode&fs.ModeSocket != 0 {
			paths = append(paths, socket.Path)
		}
	}
	return paths
}
