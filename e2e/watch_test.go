//go:build linux

package e2e

import (
	"context"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/testkit"
)

func TestAFolderIsWatchedThroughAServer(t *testing.T) {
	u := newUser(t)
	u.must("create", "box")
	u.in("box", "mkdir -p w/a/b w/leaves outside; ln -s ../outside w/link")
	d := u.hutchd()
	client, err := hutch.Open(hutch.Options{Server: d.url, Token: d.key})
	testkit.Check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	files := client.Files("box")
	watch := func(dir string) (next func() (hutch.FileEvent, error, bool), stop func()) {
		next, stop = iter.Pull2(files.Watch(ctx, dir, hutch.WatchOptions{Recursive: true}))
		t.Cleanup(stop)
		return next, stop
	}
	firstOf := func(dir string) string {
		next, _ := watch(dir)
		event, err, _ := next()
		return event.Op + reasonOf(0, err)
	}

	next, stop := watch("w")
	var seen []string
	for event, err, more := next(); event.Name != "last"; event, err, more = next() {
		if testkit.Check(t, err); !more {
			t.Fatalf("the watch ended after %q", seen)
		}
		if seen = append(seen, event.Op+" "+event.Name); event.Op == "ready" {
			u.in("box", "cd w; mv a c; : > c/b/moved; mv leaves ..; : > ../leaves/unseen; : > link/unseen; : > last")
		}
	}
	equal(t, strings.Join(seen, ","), "ready .,rename a,create c,create c/b/moved,rename leaves")
	equal(t, firstOf("missing"), hutch.ReasonNoFile)
	equal(t, firstOf("w/last"), hutch.ReasonWrongType)
	equal(t, firstOf("/proc/1"), hutch.ReasonDenied)
	for range 31 {
		equal(t, firstOf("w"), "ready")
	}
	equal(t, firstOf("w"), hutch.ReasonTooLarge)
	stop()
	testkit.Eventually(t, "its place is free", func() bool { return firstOf("w") == "ready" })
	status, _ := d.request("GET", "/v1/sandboxes/box/folder/changes?path=w/last", "")
	equal(t, status, 413)
}
