package team

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

func TestACredentialLastsOnlyItsLifetime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const day = 24 * time.Hour
		team := newAcme(t)
		for _, lifetime := range []time.Duration{5 * time.Minute, day, 14 * day, 30 * day} {
			g := Grant{Kind: Session, Token: NewToken(), Lifetime: lifetime}
			testkit.Check(t, g.Store(t.Context(), team.DB))
			time.Sleep(lifetime)
			if _, good := team.Find(g.Kind, g.Token); !good {
				t.Errorf("one of %v has ended early", lifetime)
			}
			for _, later := range []time.Duration{time.Second, 9 * lifetime} {
				time.Sleep(later)
				_, found := team.Find(g.Kind, g.Token)
				if _, spent := team.Spend(g.Kind, g.Token); found || spent {
					t.Errorf("one of %v is good %v too long", lifetime, later)
				}
			}
		}
	})
}
