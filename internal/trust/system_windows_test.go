package trust

import "testing"

func TestTheSystemHasRoots(t *testing.T) {
	if len(decode(storedRoots())) == 0 {
		t.Error("the ROOT store gave none")
	}
}
