package team

import (
	"context"
	"testing"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/testkit"
)

func TestALeaverWithoutAnEmailComesBackOnlyByTheirID(t *testing.T) {
	ctx := t.Context()
	db, err := database.Open("", t.TempDir())
	testkit.Check(t, err)
	defer db.Close()
	team, err := Open(db, []byte("key"))
	testkit.Check(t, err)
	_, err = team.MakeOrg(ctx, Server, "acme", "")
	testkit.Check(t, err)
	enter := func() (Member, error) {
		return team.Enter(ctx, "acme", Identity{Issuer: "corp", Subject: "li"}, true, func(context.Context, *Act, Member) error { return nil })
	}
	old, err := enter()
	testkit.Check(t, err)
	h, err := team.Offboard(ctx, Server, "acme", old.ID, "", func(context.Context, database.Querier) error { return nil })
	testkit.Check(t, err)
	for _, step := range []Step{BackUp, Forget, HandOver} {
		next := h
		next.Step = step
		testkit.Check(t, team.Advance(ctx, h, next))
		if _, err := enter(); !hint.Is(err, hint.Denied) {
			t.Errorf("before %s, a sign-in gave %v", step, err)
		}
		h = next
	}
	added, err := team.AddMember(ctx, Server, "acme", old.ID, Ordinary)
	testkit.Check(t, err)
	if back, err := enter(); err != nil || back.ID != added.ID || back.ID == old.ID {
		t.Errorf("they came back as %q, and not as %q: %v", back.ID, added.ID, err)
	}
	if _, err := team.AddMember(ctx, Server, "acme", old.ID, Ordinary); !hint.Is(err, hint.Conflict) {
		t.Errorf("adding them twice gave %v", err)
	}
}
