// Package admit bounds how many sandboxes do something at once, with no daemon.
// A slot is a locked file, so a holder that dies frees its own.
package admit

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/filelock"
	"github.com/hutch/hutch/internal/hint"
)

const retryEvery = 100 * time.Millisecond

// Queue is a wait for one of Size slots in Dir.
type Queue struct {
	Dir  string
	Size int
	// Owner is the sandbox that waits. Doing is what the holders are, and the key in config.toml.
	Owner, Doing string
	// Member is whose sandbox it is, on a server. It is told no other's names.
	Member string
	// It gives up at Patience after Since.
	Since    time.Time
	Patience time.Duration
	// Waiting is told why, whenever that changes.
	Waiting func(why string)

	// The rest may be nil. Held returns a reason to admit nobody. MakeRoom reports whether one of holders has left.
	Held      func() string
	MakeRoom  func(holders []Holder) bool
	Abandoned func() bool
}

// Holder is a sandbox that has a slot.
type Holder struct{ Name, Member string }

// Wait returns the slot, which is held until it is closed.
func (q Queue) Wait(ctx context.Context) (io.Closer, error) {
	for deadline, told := q.Since.Add(q.Patience), ""; ; {
		var why, next string
		if q.Held != nil {
			why, next = q.Held(), "stop something that takes memory"
		}
		if why == "" {
			slot, holders, err := q.take()
			if slot != nil || err != nil {
				return slot, err
			}
			if q.MakeRoom != nil && q.MakeRoom(holders) {
				continue
			}
			why = fmt.Sprintf("at most %d may be %s, and these are busy: %s", q.Size, q.Doing, hint.List(q.describe(holders)))
			next = "try again later, or raise admission." + q.Doing + " in config.toml"
		}
		if !time.Now().Before(deadline) || q.Abandoned != nil && q.Abandoned() {
			return nil, hint.Because(hint.Busy, fmt.Errorf("%q waited %v in vain: %s", q.Owner, q.Patience, why), next)
		}
		if why != told {
			told = why
			q.Waiting(fmt.Sprintf("queued for up to %v: %s", time.Until(deadline).Round(time.Second), why))
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(retryEvery):
		}
	}
}

func (q Queue) describe(holders []Holder) (names []string) {
	for _, holder := range holders {
		if holder.Member == q.Member {
			names = append(names, holder.Name)
		}
	}
	if others := len(holders) - len(names); others > 0 {
		names = append(names, fmt.Sprint(others, " of other people's"))
	}
	return names
}

func (q Queue) take() (slot io.Closer, holders []Holder, err error) {
	if err := os.MkdirAll(q.Dir, 0o700); err != nil {
		return nil, nil, err
	}
	for i := range q.Size {
		file, err := os.OpenFile(filepath.Join(q.Dir, strconv.Itoa(i)), os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return nil, nil, err
		}
		if filelock.Lock(file, filelock.Exclusive|filelock.NoWait) == nil {
			// Not truncated, which is slow. On a full disk the slot still counts, without a name.
			_, _ = file.WriteString(q.Owner + "\n" + q.Member + "\n")
			return file, nil, nil
		}
		text := make([]byte, 256)
		n, _ := file.Read(text)
		name, rest, _ := strings.Cut(string(text[:n]), "\n")
		member, _, _ := strings.Cut(rest, "\n")
		holders = append(holders, Holder{name, member})
		file.Close()
	}
	return nil, holders, nil
}
