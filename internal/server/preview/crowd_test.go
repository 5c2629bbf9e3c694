package preview

import (
	"fmt"
	"testing"
)

func TestACrowdLeavesRoomForOthers(t *testing.T) {
	c := crowd{open: map[place]int{}}
	admitted := func(member string, sandboxes int) (count int) {
		for i := range 10 * maxOpen {
			if at := (place{member, fmt.Sprint(i % sandboxes)}); c.count(at, 1) {
				count++
			} else {
				c.count(at, -1)
			}
		}
		return count
	}
	if got := fmt.Sprint(admitted("ada", 1), admitted("bob", 10), admitted("eve", 10), admitted("", 10)); got != "256 512 256 0" {
		t.Errorf("admitted %s", got)
	}
	c = crowd{open: map[place]int{}}
	if got := admitted("", 10); got != 1024 {
		t.Errorf("with no team, admitted %d", got)
	}
}
