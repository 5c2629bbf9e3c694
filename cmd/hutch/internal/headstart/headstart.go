// Package headstart has `hutch run` make its guest's namespaces while the program is still being initialised.
// That takes a tenth off a start: the fork has less to copy, and the other core has nothing else to do.
package headstart

import (
	"os"

	"github.com/hutch/hutch/internal/spawn"
)

func init() {
	// Which ids root's guest gets takes more to work out.
	if len(os.Args) > 1 && os.Args[1] == "run" && os.Geteuid() != 0 {
		spawn.Ahead()
	}
}
