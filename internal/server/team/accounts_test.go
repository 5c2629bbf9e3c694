package team

import (
	"context"
	"testing"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/testkit"
)

func newAcme(t *testing.T) *Team {
	db, err := database.Open("", t.TempDir())
	testkit.Check(t, err)
	t.Cleanup(func() { db.Close() })
	team, err := Open(db, []byte("key"))
	testkit.Check(t, err)
	_, err = team.MakeOrg(t.Context(), Server, "acme", "")
	testkit.Check(t, err)
	return team
}

func TestALeaverWithoutAnEmailComesBackOnlyByTheirID(t *testing.T) {
	ctx, team := t.Context(), newAcme(t)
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

func TestAnotherProviderCannotClaimAMemberByEmail(t *testing.T) {
	ctx, team := t.Context(), newAcme(t)
	enter := func(issuer string) (Member, error) {
		return team.Enter(ctx, "acme", Identity{Issuer: issuer, Subject: "1", Email: "ada@acme.test"}, true, func(context.Context, *Act, Member) error { return nil })
	}
	ada, err := enter("own")
	testkit.Check(t, err)
	if _, err := enter("partner"); !hint.Is(err, hint.Conflict) {
		t.Errorf("another provider's account gave %v", err)
	}
	testkit.Check(t, team.Unlink(ctx, Server, "acme", ada.ID))
	if moved, err := enter("partner"); err != nil || moved.ID != ada.ID {
		t.Errorf("after an unlink she is %q, and not %q: %v", moved.ID, ada.ID, err)
	}
}
