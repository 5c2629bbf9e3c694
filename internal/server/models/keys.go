package models

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/store"
)

const (
	keyPrefix = "hutch-vk-"
	// A key is replaced when half of keyLife is left, and goes on working: running agents hold it.
	keyLife = 30 * 24 * time.Hour
	// maxNamed bounds the sandboxes of a member's whose keys are revoked one by one.
	maxNamed = 1000
)

// signer makes and checks the virtual keys of one sandbox.
type signer struct {
	secret          []byte
	member, sandbox string
	// ends counts how often its keys have been ended. A count needs no clock that the replicas agree on.
	ends int64
}

func countEnds(ctx context.Context, q database.Querier, member, sandbox string) (ends int64, err error) {
	err = q.QueryRowContext(ctx, `SELECT CAST(COALESCE(SUM(times), 0) AS BIGINT) FROM virtual_key_ends WHERE member = $1 AND sandbox IN ('', $2)`, member, sandbox).Scan(&ends)
	return ends, err
}

// sign returns the key that is good until a time. The member and the sandbox are only in its signature.
func (s signer) sign(until time.Time) string {
	claims := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(until.Unix())), uint64(s.ends))
	mac := hmac.New(sha256.New, s.secret)
	fmt.Fprintf(mac, "%q %q %x", s.member, s.sandbox, claims)
	return keyPrefix + base64.RawURLEncoding.EncodeToString(mac.Sum(claims))
}

// check fails unless the key is the sandbox's, and good at a time.
func (s signer) check(key string, at time.Time) error {
	const anew = "start the agent again from a new command or terminal, which has the sandbox's present key"
	text, isVirtual := strings.CutPrefix(key, keyPrefix)
	if !isVirtual {
		return hint.Wrap(errors.New("the request has no virtual key"), "use the one in HUTCH_VIRTUAL_KEY; for a key of your own, give the sandbox that as a secret")
	}
	foreign := hint.Wrap(errors.New("the virtual key was not issued to this sandbox"), anew)
	claims, _ := base64.RawURLEncoding.DecodeString(text)
	if len(claims) != 16+sha256.Size {
		return foreign
	}
	until, then := time.Unix(int64(binary.BigEndian.Uint64(claims)), 0), s
	then.ends = int64(binary.BigEndian.Uint64(claims[8:]))
	switch {
	case !hmac.Equal([]byte(then.sign(until)), []byte(key)):
		return foreign
	case then.ends != s.ends:
		return hint.Wrap(errors.New("the virtual key has been revoked"), anew)
	case !at.Before(until):
		return hint.Wrap(errors.New("the virtual key has expired"), anew)
	}
	return nil
}

// renewed returns the key, if it has long enough to go, or else a new one.
func (s signer) renewed(key string, now time.Time) string {
	if s.check(key, now.Add(keyLife/2)) == nil {
		return key
	}
	return s.sign(now.Add(keyLife))
}

// EndKeys revokes the virtual keys of one of a member's sandboxes, or for "" of all. That is for the member, or an admin whom they do not outrank.
func (o Office) EndKeys(ctx context.Context, c team.Caller, org, member, sandbox string) error {
	return o.Team.Do(ctx, c, org, team.Ordinary, func(ctx context.Context, a *team.Act) error {
		m, err := a.Member(ctx, member)
		if err != nil {
			return err
		}
		if m.ID != a.By.ID && (!a.By.Role.AtLeast(team.Admin) || !a.By.Role.AtLeast(m.Role)) {
			return hint.Because(hint.Denied, fmt.Errorf("those are the keys of another %s, and your role is %s", m.Role, a.By.Role), "ask them, or an owner")
		}
		if err := store.CheckName(sandbox); err != nil {
			return err
		}
		var named int
		if err := a.QueryRowContext(ctx, `SELECT COUNT(*) FROM virtual_key_ends WHERE member = $1 AND sandbox <> $2`, m.ID, sandbox).Scan(&named); err != nil {
			return err
		} else if sandbox != "" && named >= maxNamed {
			return hint.Because(hint.Busy, fmt.Errorf("keys have been revoked for %d names", named), "revoke all of the member's, with no name")
		}
		_, err = a.ExecContext(ctx, `INSERT INTO virtual_key_ends VALUES ($1, $2, 1) ON CONFLICT (member, sandbox) DO UPDATE SET times = virtual_key_ends.times + 1`, m.ID, sandbox)
		return cmp.Or(err, a.TouchMember(ctx, m), a.Record(ctx, "virtual-keys.revoke", m.Label(), sandbox))
	})
}
