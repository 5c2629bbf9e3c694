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
