// Package audit is the trail of administrative acts. Each entry's hash covers the one before it, under a key that is not in the database.
//
// So whoever can only write the database cannot change, add or drop an entry unnoticed. They can put back an older copy of the
// whole trail, which only a head that was noted elsewhere shows. TestAnEditedAuditTrailIsDetected checks this.
package audit

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/database"
)

// Entry is one act. It never holds a secret.
type Entry struct {
	Seq    int64     `json:"seq"`
	Time   time.Time `json:"time"`
	Org    string    `json:"org" doc:"Empty for an act on the whole server."`
	Actor  string    `json:"actor"`
	Action string    `json:"action"`
	Target string    `json:"target"`
	Detail string    `json:"detail"`
	Hash   string    `json:"hash"`
}

// Trail is safe for concurrent use.
type Trail struct {
	DB  *database.DB
	Key []byte
}

func (t Trail) sum(parts ...any) string {
	mac := hmac.New(sha256.New, t.Key)
	_ = json.NewEncoder(mac).Encode(parts) // texts and numbers
	return hex.EncodeToString(mac.Sum(nil))
}

func (t Trail) hash(e Entry, previous string) string {
	return t.sum("entry", previous, e.Seq, e.Time.Unix(), e.Org, e.Actor, e.Action, e.Target, e.Detail)
}

// Head is the last entry.
type Head struct {
	Seq  int64
	Hash string
}

func (t Trail) seal(h Head) string {
	if h == (Head{}) {
		return ""
	}
	return t.sum("head", h.Seq, h.Hash)
}

func broken(format string, args ...any) error {
	return hint.Because(hint.Unavailable, errors.New("the audit trail has been changed: "+fmt.Sprintf(format, args...)),
		"keep a copy of the database as evidence, and restore it from a backup")
}

func (t Trail) head(row database.Scanner) (h Head, err error) {
	var seal string
	if err = row.Scan(&h.Seq, &h.Hash, &seal); err == nil && seal != t.seal(h) {
		err = broken("its head is not one that this server wrote")
	}
	return h, err
}

func (t Trail) readHead(ctx context.Context) (Head, error) {
	return t.head(t.DB.QueryRowContext(ctx, `SELECT seq, hash, seal FROM audit_head`))
}

// Lock makes tx the only transaction that can add to the trail, on any replica.
func (t Trail) Lock(ctx context.Context, tx database.Querier) (Head, error) {
	return t.head(tx.QueryRowContext(ctx, `UPDATE audit_head SET seq = seq RETURNING seq, hash, seal`))
}

// Append fills in the entry's number, time and hash.
func (t Trail) Append(ctx context.Context, tx database.Querier, e Entry) error {
	last, err := t.Lock(ctx, tx)
	if err != nil {
		return err
	}
	e.Seq, e.Time = last.Seq+1, time.Now()
	next := Head{e.Seq, t.hash(e, last.Hash)}
	if _, err = tx.ExecContext(ctx, `INSERT INTO audit VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`, e.Seq, e.Time.Unix(), e.Org, e.Actor, e.Action, e.Target, e.Detail, next.Hash); err == nil {
		_, err = tx.ExecContext(ctx, `UPDATE audit_head SET seq = $1, hash = $2, seal = $3`, next.Seq, next.Hash, t.seal(next))
	}
	return err
}

func scan(row database.Scanner) (e Entry, err error) {
	var seconds int64
	err = row.Scan(&e.Seq, &seconds, &e.Org, &e.Actor, &e.Action, &e.Target, &e.Detail, &e.Hash)
	e.Time = time.Unix(seconds, 0).UTC()
	return e, err
}

// Before returns an organisation's entries with numbers below seq, the newest first.
func Before(ctx context.Context, q database.Querier, org string, seq int64, limit int) ([]Entry, error) {
	return database.List(ctx, q, scan, `SELECT * FROM audit WHERE org = $1 AND seq < $2 ORDER BY seq DESC LIMIT $3`, org, seq, limit)
}

// After yields the entries with numbers above seq, the oldest first.
func (t Trail) After(ctx context.Context, seq int64) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for {
			page, err := database.List(ctx, t.DB, scan, `SELECT * FROM audit WHERE seq > $1 ORDER BY seq LIMIT 1000`, seq)
			if err != nil {
				yield(Entry{}, err)
			}
			if len(page) == 0 {
				return
			}
			for _, e := range page {
				if seq = e.Seq; !yield(e, nil) {
					return
				}
			}
		}
	}
}

// Verify checks the whole chain. noted, if not "", is the hash of an entry that must be in it.
func (t Trail) Verify(ctx context.Context, noted string) (Head, error) {
	// First, since the trail may grow meanwhile.
	head, err := t.readHead(ctx)
	if err != nil {
		return head, err
	}
	var last Head
	reached := head == last
	for e, err := range t.After(ctx, -1<<63) {
		switch {
		case err != nil:
			return last, err
		case e.Seq != last.Seq+1:
			return last, broken("entry %d follows entry %d", e.Seq, last.Seq)
		case e.Hash != t.hash(e, last.Hash):
			return last, broken("entry %d is not as it was written", e.Seq)
		}
		if last = (Head{e.Seq, e.Hash}); e.Hash == noted {
			noted = ""
		}
		reached = reached || last == head
	}
	if !reached {
		return last, broken("it ends at entry %d, but %d were written", last.Seq, head.Seq)
	}
	if now, err := t.readHead(ctx); err != nil {
		return last, err
	} else if now.Seq < last.Seq {
		return last, broken("its head is at entry %d, before its end", now.Seq)
	}
	if noted != "" {
		return last, broken("it has no entry with the hash %.64q", noted)
	}
	return last, nil
}
