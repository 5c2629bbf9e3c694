package policy

import "testing"

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"512m": 512 << 20, "2GB": 2 << 30, "1.5GiB": 3 << 29, "1 k": 1024, "7": 7, "lots": 0, "-1g": 0, "0": 0, "1mm": 0, "NaN": 0, "1e30": 0, "": 0,
	} {
		if got, err := ParseSize(text); got != want || (err == nil) != (want > 0) {
			t.Errorf("%q: got %d and %v, want %d", text, got, err, want)
		}
	}
}

func TestDefaultLimitsShrinkToFit(t *testing.T) {
	if got, want := DefaultLimits(64, 1<<40, 1<<40), (Limits{CPUs: 4, Memory: 8 << 30, Disk: 30 << 30, Pids: 4096}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got, want := DefaultLimits(2, 4<<30, 10<<30), (Limits{CPUs: 2, Memory: 3 << 30, Disk: 9 << 30, Pids: 4096}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
