package guest

import (
	"bufio"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/hutch/hutch/internal/link"
)

const maxURL = 8 << 10

// watch tells the keeper of new listeners and of URLs to open, until it closes the channel.
func (g *guest) watch(channel *link.Channel, frame link.Frame) error {
	var every time.Duration
	if err := frame.Decode(&every); err != nil {
		return err
	}
	if urls, err := openFIFO(g.browseFIFO()); err == nil {
		defer urls.Close()
		go passURLs(channel, urls)
	}
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_, _ = channel.Receive()
	}()
	// A server that is started at once is seen soon.
	told := []uint16{0}
	for wait := 50 * time.Millisecond; ; wait = min(2*wait, every) {
		if ports := g.listening(); !slices.Equal(ports, told) {
			_ = channel.Send(link.TypeListening, ports)
			told = ports
		}
		select {
		case <-closed:
			return nil
		case <-time.After(wait):
		}
	}
}

func (g *guest) browseFIFO() string { return filepath.Join(g.files.dir, link.BrowseFIFO) }

func passURLs(channel *link.Channel, urls io.Reader) {
	for lines, whole := bufio.NewReaderSize(urls, maxURL), true; ; {
		line, cut, err := lines.ReadLine()
		if err != nil {
			return
		}
		if whole && !cut {
			_ = channel.SendBytes(link.TypeBrowse, line)
		}
		whole = !cut
	}
}
