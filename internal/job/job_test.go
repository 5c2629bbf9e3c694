package job

import (
	"os"
	"testing"
)

func TestPipes(t *testing.T) {
	var readers, writers [2]*os.File
	for i := range writers {
		var err error
		if readers[i], writers[i], err = os.Pipe(); err != nil {
			t.Fatal(err)
		}
		defer readers[i].Close()
		defer writers[i].Close()
	}
	if !sameDestination(writers[0], writers[0]) || sameDestination(writers[0], writers[1]) {
		t.Error("a pipe must be the same as itself, and as no other")
	}
	readers[0].Close()
	if _, err := writers[0].WriteString("x"); !isBrokenPipe(err) {
		t.Errorf("with no reader: %v", err)
	}
}
