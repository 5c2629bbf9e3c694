//go:build linux || darwin

package qemu

import "time"

func readCounter() int64

// counterKHz measures the time stamp counter, which the guest reads as it is.
// The speed in /proc/cpuinfo will not do: it follows the load.
func counterKHz() int64 {
	began, first := sampleCounter()
	time.Sleep(3 * time.Millisecond)
	ended, last := sampleCounter()
	return int64(float64(last-first) / ended.Sub(began).Seconds() / 1000)
}

// sampleCounter returns the reading that was least disturbed.
func sampleCounter() (at time.Time, count int64) {
	var least int64
	for i := range 16 {
		before, now, after := readCounter(), time.Now(), readCounter()
		if took := after - before; i == 0 || took < least {
			at, count, least = now, before+took/2, took
		}
	}
	return at, count
}
