package keeper

import (
	"strings"
	"testing"
	"testing/synctest"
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

func TestTenTimesTheSpeedOfALogIsSlowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, frame := range []int{64, 4 << 10, 1 << 20} {
			for size, want := range map[int]time.Duration{100 << 10: 0, 4 << 20: time.Second, 40 << 20: 10 * time.Second} {
				pace, began := logPace{}, time.Now()
				for range size / frame {
					pace.wait(frame)
				}
				if took := time.Since(began); took > want || took < want-51*time.Millisecond {
					t.Errorf("%d bytes in frames of %d take %v on the test's clock, and not %v", size, frame, took, want)
				}
			}
		}
	})
}
