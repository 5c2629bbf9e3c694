package hub

import (
	"context"
	"log/slog"
	"os"
	"testing"
	"testing/synctest"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/testkit"
)

func TestALeaseLapsesByTheDatabasesClock(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	self, _ := os.Executable()
	settings := Settings{Options: hutch.Options{Program: self, StateDir: t.TempDir()}}
	if os.Getenv("HUTCH_TEST_DATABASE") == "postgres" {
		settings.Database = testkit.Postgres(t)
	}
	// The replica's own clock stands still, as on a machine that was suspended.
	synctest.Test(t, func(t *testing.T) {
		h, err := Open(settings, slog.New(slog.DiscardHandler))
		testkit.Check(t, err)
		defer h.Close()
		testkit.Check(t, h.Replicate("http://127.0.0.1:1", nil))
		defer h.Resign()
		ctx := t.Context()
		desk, err := h.Desk(ctx, "")
		testkit.Check(t, err)
		servesAfterBeat := func(seenIn int) error {
			_, err := h.DB.ExecContext(ctx, `UPDATE replicas SET seen = unixepoch() + $1`, seenIn)
			testkit.Check(t, err)
			testkit.Check(t, h.beat(ctx))
			return desk.Attend(ctx, func(context.Context) error { return nil })
		}

		// It is ahead, so that no stall of the test can make it lapse.
		testkit.Check(t, servesAfterBeat(3600))
		if err := servesAfterBeat(-leaseSeconds - 1); !hint.Is(err, hint.Unavailable) || len(h.Desks()) > 0 {
			t.Fatalf("after its lease has lapsed, %d desks are open, and a request gives %v", len(h.Desks()), err)
		}
		// Nobody has taken over, so it may begin again.
		if again, err := h.Desk(ctx, ""); err != nil || again == desk {
			t.Errorf("no new desk opens: %v", err)
		}
	})
}
