// Command hutchd serves this machine's sandboxes over HTTP.
package main

import (
	"os"

	"github.com/hutch/hutch/internal/server"
)

func main() { os.Exit(server.Main(os.Args[1:])) }
