package envd

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestTenTimesTheWatchersAndTheirTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := watchers{byID: map[string]*watcher{}}
		var refusal error
		for i := range 10 * 512 {
			refusal = all.add(fmt.Sprint(i), &watcher{sandbox: "box", stop: func() {}})
		}
		if len(all.byID) != 512 || !strings.Contains(fmt.Sprint(refusal), "you have 512 watchers") {
			t.Errorf("there are %d: %v", len(all.byID), refusal)
		}
		for range 11 {
			time.Sleep(59 * time.Minute)
			if _, err := all.find("box", "0"); err != nil {
				t.Fatalf("one that is polled has ended: %v", err)
			}
		}
		if _, err := all.find("box", "1"); len(all.byID) != 1 || !strings.Contains(fmt.Sprint(err), "an hour without a poll") {
			t.Errorf("%d are left: %v", len(all.byID), err)
		}
	})
}

func TestTenTimesTheUnreadEvents(t *testing.T) {
	const overhead = len(`{"name":""}`)
	var w watcher
	var refusal error
	for range 10 * 2048 {
		refusal = w.hold(object{"name": strings.Repeat("x", 1024-overhead)})
	}
	if events, err := w.take(); len(events) != 2048 || err != nil || !errors.Is(refusal, errUnread) {
		t.Errorf("it held %d KiB: %v, %v", len(events), err, refusal)
	}
}
