package admit

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hutch/hutch/internal/hint"
)

func TestTenTimesAsManyCallersAsSlots(t *testing.T) {
	// Each keeps its slot for a while, on a clock that moves only while all wait.
	for _, c := range []struct {
		size     int
		patience time.Duration
		served   int
	}{{4, 2 * time.Minute, 40}, {3, 2 * time.Minute, 30}, {12, 50 * time.Millisecond, 12}} {
		dir := t.TempDir()
		synctest.Test(t, func(t *testing.T) {
			var mu sync.Mutex
			var all sync.WaitGroup
			var holding, most, served int
			told := map[int]bool{}
			for i := range 10 * c.size {
				all.Go(func() {
					slot, err := Queue{Dir: dir, Size: c.size, Owner: fmt.Sprint("box", i), Doing: "awake", Since: time.Now(), Patience: c.patience, Waiting: func(string) {
						mu.Lock()
						defer mu.Unlock()
						told[i] = true
					}}.Wait(t.Context())
					if err != nil {
						if text := err.Error(); !hint.Is(err, hint.Busy) || !strings.Contains(text, "in vain: at most 12 may be awake") || !strings.HasSuffix(text, "and 4 more") {
							t.Error(err)
						}
						return
					}
					defer slot.Close()
					mu.Lock()
					holding, most, served = holding+1, max(most, holding+1), served+1
					mu.Unlock()
					time.Sleep(150 * time.Millisecond)
					mu.Lock()
					holding--
					mu.Unlock()
				})
			}
			if all.Wait(); most != c.size || served != c.served || len(told) != 9*c.size {
				t.Errorf("%+v: %d at once, %d served, and %d told that they wait", c, most, served, len(told))
			}
		})
	}
}
