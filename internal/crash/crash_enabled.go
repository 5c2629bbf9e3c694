//go:build crashtest

package crash

import (
	"os"
	"strconv"
	"sync/atomic"
)

var passed atomic.Int64

// Point kills this process when it is the one that HUTCH_CRASH_AT counts to.
func Point() {
	if strconv.FormatInt(passed.Add(1), 10) == os.Getenv("HUTCH_CRASH_AT") {
		if self, err := os.FindProcess(os.Getpid()); err == nil {
			_ = self.Kill()
		}
		select {}
	}
}
