//go:build slow && linux

package soak

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// A tally counts by heading, and then by name.
type tally map[string]map[string]int

// newTally has the counts that are worth printing when they are zero.
func newTally() tally {
	counts := tally{"failures": {"lives": 0}}
	for _, kind := range leftoverKinds {
		counts.add("leftovers", kind, 0)
	}
	for _, kind := range []string{file, commit, secret} {
		counts.add("lost", kind, 0)
	}
	return counts
}

func (c tally) add(heading, name string, count int) {
	if c[heading] == nil {
		c[heading] = map[string]int{}
	}
	c[heading][name] += count
}

func (c tally) merge(other tally) {
	for heading, counts := range other {
		for name, count := range counts {
			c.add(heading, name, count)
		}
	}
}

// save leaves it for the process that started the lane.
func (c tally) save(t *testing.T) {
	data, err := json.Marshal(c)
	testkit.Check(t, err)
	testkit.Check(t, os.WriteFile(os.Getenv(tallyVariable), data, 0o600))
}

func (c tally) String() string {
	var text strings.Builder
	for _, heading := range slices.Sorted(maps.Keys(c)) {
		var parts []string
		sum := 0
		for _, name := range slices.Sorted(maps.Keys(c[heading])) {
			parts, sum = append(parts, fmt.Sprint(name, " ", c[heading][name])), sum+c[heading][name]
		}
		fmt.Fprintf(&text, "%-20s %6d  %s\n", heading, sum, strings.Join(parts, ", "))
	}
	return text.String()
}
