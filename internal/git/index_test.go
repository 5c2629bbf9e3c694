package git

import (
	"strings"
	"testing"
)

func FuzzScanIndex(f *testing.F) {
	for _, version := range "\x02\x03\x04" {
		f.Add([]byte("DIRC\x00\x00\x00" + string(version) + "\xff\xff\xff\xff" + strings.Repeat("\x40", 70) + "\x00"))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = ScanIndex(data, 20, func(entry IndexEntry) {
			if len(entry.Path) > len(data) {
				t.Fatalf("a path of %d bytes from an index of %d", len(entry.Path), len(data))
			}
		})
	})
}
