// Package api_test holds hutch to its promises: each line of the listings in this folder must stay true.
//
// `go test ./api -update` adds what is new to them. It removes nothing.
package api_test

import (
	"flag"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

var update = flag.Bool("update", false, "add what is new to the listings")

// keeps compares what there is now with a listing.
func keeps(t *testing.T, listing string, now []string) {
	t.Helper()
	promised := strings.FieldsFunc(testkit.Read(t, listing), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range without(promised, now) {
		t.Errorf("%s promises this, which has gone or changed:\n\t%s", listing, line)
	}
	added := without(now, promised)
	if *update {
		all := append(promised, added...)
		slices.Sort(all)
		testkit.Check(t, os.WriteFile(listing, []byte(strings.Join(all, "\n")+"\n"), 0o644))
	} else if len(added) > 0 {
		t.Errorf("a release would promise these for good; if you mean that, run `go test ./api -update`:\n\t%s", strings.Join(added, "\n\t"))
	}
}

func without(lines, others []string) []string {
	left := map[string]bool{}
	for _, line := range lines {
		left[line] = true
	}
	for _, line := range others {
		delete(left, line)
	}
	return slices.Sorted(maps.Keys(left))
}
