package lasting

import (
	"fmt"
	"os"
	"testing"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/testkit"
)

// No keeper answers until all have been asked, so a list that waited for some before it asked the rest would give up on those.
func TestSlowKeepersDoNotHoldUpTheOthers(t *testing.T) {
	const count = 3 * askedAtOnce
	state := &store.Store{Dir: t.TempDir()}
	asked := make(chan *control.Conn)
	for i := range count {
		folder := state.Folder(fmt.Sprint("box", i))
		testkit.Check(t, os.MkdirAll(folder.Dir, 0o700))
		listener, err := folder.Listen()
		testkit.Check(t, err)
		defer listener.Close()
		go func() {
			if socket, err := listener.AcceptUnix(); err == nil {
				asked <- control.Over(socket)
			}
		}()
	}
	go func() {
		var all []*control.Conn
		for range count {
			all = append(all, <-asked)
		}
		for _, c := range all {
			_, _ = c.Request()
			c.Answer(control.Status{Name: "box", State: control.Asleep}, nil)
			c.Close()
		}
	}()
	if list := List(t.Context(), keeper.Host{Store: state}, 0); len(list) != count {
		t.Errorf("%d of %d are listed", len(list), count)
	}
}
