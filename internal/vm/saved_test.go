//go:build linux || darwin

package vm_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
	"github.com/hutch/hutch/internal/vm"
)

const memorySize = 4 << 20

func memoryWith(t *testing.T, stretches map[int64]string) *os.File {
	memory, err := vm.NewMemory(t.TempDir(), memorySize)
	testkit.Check(t, err)
	t.Cleanup(func() { memory.Close() })
	for at, text := range stretches {
		_, err := memory.WriteAt([]byte(text), at)
		testkit.Check(t, err)
	}
	return memory
}

func load(dir, kind string, into *os.File) (state string, err error) {
	saved, err := vm.OpenSaved(dir, kind, memorySize)
	if err != nil {
		return "", err
	}
	defer saved.Close()
	return string(saved.State), saved.Load(context.Background(), into)
}

func TestSavedMemoryComesBackWithoutItsZeros(t *testing.T) {
	dir, copied := t.TempDir(), memoryWith(t, nil)
	memory := memoryWith(t, map[int64]string{0: "first", 8191: strings.Repeat("long", 100_000), 1 << 20: strings.Repeat("\x00", 2<<20), memorySize - 4: "last"})
	testkit.Check(t, vm.WriteSaved(t.Context(), dir, "kind", memory, []byte("two\nlines")))
	state, err := load(dir, "kind", copied)
	testkit.Check(t, err)
	want, _ := io.ReadAll(io.NewSectionReader(memory, 0, memorySize))
	got, _ := io.ReadAll(io.NewSectionReader(copied, 0, memorySize))
	if size := len(testkit.Read(t, dir+"/machine")); state != "two\nlines" || len(got) != memorySize || !bytes.Equal(got, want) || size > 420_000 {
		t.Errorf("the state is %q, the file has %d bytes, and the memory is the same: %t", state, size, bytes.Equal(got, want))
	}
}

func TestEveryDamageIsNoticed(t *testing.T) {
	dir, into := t.TempDir(), memoryWith(t, nil)
	testkit.Check(t, vm.WriteSaved(t.Context(), dir, "kind", memoryWith(t, map[int64]string{1 << 20: "page"}), []byte("state")))
	whole := testkit.Read(t, dir+"/machine")
	spoilt := []string{"", whole[:20], whole[:len(whole)-1], whole + "x"}
	for at := range len(whole) {
		if at < 64 || at > len(whole)-64 {
			spoilt = append(spoilt, whole[:at]+string([]byte{whole[at] ^ 0x80})+whole[at+1:])
		}
	}
	if _, err := load(dir, "kind", into); err != nil {
		t.Error(err)
	}
	if _, err := load(dir, "another kind", into); !errors.Is(err, vm.ErrDamaged) {
		t.Errorf("another kind: %v", err)
	}
	if _, err := load(t.TempDir(), "kind", into); !errors.Is(err, vm.ErrDamaged) {
		t.Errorf("no file: %v", err)
	}
	for i, content := range spoilt {
		testkit.Write(t, dir+"/machine", content)
		if _, err := load(dir, "kind", into); !errors.Is(err, vm.ErrDamaged) {
			t.Errorf("case %d: %v", i, err)
		}
	}
}

func TestFailedSaveLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	err := vm.WriteSaved(ctx, dir, "kind", memoryWith(t, map[int64]string{0: "page"}), nil)
	if left, _ := os.ReadDir(dir); !errors.Is(err, context.Canceled) || len(left) > 0 {
		t.Errorf("%v, and %v is left", err, left)
	}
}

func TestRoom(t *testing.T) {
	if err := vm.CheckRoom(2<<30, nil, 4<<30, 90); err != nil {
		t.Errorf("a machine takes only what it touches: %v", err)
	}
	if err := vm.CheckRoom(2<<30, nil, 4<<30, 99); err == nil || !strings.Contains(err.Error(), "40 are free") {
		t.Errorf("on a host that is full: %v", err)
	}
}
