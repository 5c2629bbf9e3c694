package headstart

import (
	"os"

	"github.com/hutch/hutch/internal/spawn"
)

func init() {
	if len(os.Args) > 1 && os.Args[1] == "run" {
		spawn.Ahead()
	}
}
