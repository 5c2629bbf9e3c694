// Command hutchd serves this machine's sandboxes over HTTP.
package main

import (
	"fmt"
	"os"

	"github.com/hutch/hutch/internal/backend/pod"
	"github.com/hutch/hutch/internal/kubernetes"
	"github.com/hutch/hutch/internal/server"
)

func main() {
	if len(os.Args) == 2 && os.Args[1] == pod.ClerkEntry {
		if err := kubernetes.Clerk(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	// Its keepers reach a cluster through it.
	if self, err := os.Executable(); err == nil && os.Getenv(pod.ClerkVariable) == "" {
		os.Setenv(pod.ClerkVariable, self)
	}
	os.Exit(server.Main(os.Args[1:]))
}
