package inside

import (
	"fmt"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/link"
)

const pulseEvery = 15 * time.Second

// serveHosted serves until the line breaks, or the machine asks this process to end.
func (p *initProcess) serveHosted(channel *link.Channel) {
	asked, broken := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(asked, unix.SIGTERM)
	go func() {
		defer close(broken)
		p.serve(channel)
	}()
	// TCP finds that a connection has broken only when it has something to send.
	go func() {
		for range time.Tick(pulseEvery) {
			fmt.Fprintln(os.Stderr)
		}
	}()
	select {
	case <-asked:
	case <-broken:
	}
}
