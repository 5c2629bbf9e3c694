package keeper

import (
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/store"
)

func TestTenTimesTheCommandsOfASandbox(t *testing.T) {
	r := &resident{name: "box", life: &life{sandbox: &sandbox{plan: &plan{}}}}
	admitted := func(asked int) (count int) {
		for range asked {
			if _, err := r.add(control.Request{Process: &store.Process{}}); err == nil {
				count++
			} else if !hint.Is(err, hint.Busy) || !strings.Contains(err.Error(), "has 1024 commands running") {
				t.Fatal(err)
			}
		}
		return count
	}
	if got := admitted(10 * 1024); got != 1024 {
		t.Errorf("%d run at once", got)
	}
	for _, p := range r.processes[:3] {
		p.Ended = time.Now()
	}
	if got := admitted(10); got != 3 {
		t.Errorf("%d have taken the place of 3", got)
	}
}
