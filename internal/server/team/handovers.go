package team

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/database"
)

// Step is what a Handover does next. Each can be repeated.
type Step string

// The steps, in order. Only Purge, which an admin asks for, follows Done.
const (
	Freeze   Step = "freeze"
	BackUp   Step = "backup"
	Forget   Step = "forget"
	HandOver Step = "hand-over"
	Done     Step = "done"
	Purge    Step = "purge"
	Purged   Step = "purged"
)

// Handover is an offboarding, or the restoring of its backup.
type Handover struct {
	ID        string    `json:"id"`
	Org       string    `json:"org"`
	Member    string    `json:"member" doc:"The leaver's id."`
	Successor string    `json:"successor" doc:"Empty if there is only to be a backup."`
	Backup    string    `json:"backup" doc:"The id of the offboarding, which is its own unless this is a restore."`
	Checksum  string    `json:"checksum" doc:"The SHA-256 of the backup's manifest."`
	Step      Step      `json:"step" enum:"freeze,backup,forget,hand-over,done,purge,purged"`
	Restored  int       `json:"restored" doc:"How many of the backup's sandboxes have been handed over, or skipped."`
	Problem   string    `json:"problem" doc:"Why the step last failed. It is tried again."`
	Started   time.Time `json:"started"`
	Lenient   bool      `json:"lenient" doc:"An admin has said to go on without what fails."`
	Skipped   string    `json:"skipped" doc:"What it has gone on without, and why."`
}

func scanHandover(row database.Scanner) (h Handover, err error) {
	var started int64
	err = row.Scan(&h.ID, &h.Org, &h.Member, &h.Successor, &h.Backup, &h.Checksum, &h.Step, &h.Restored, &h.Problem, &started, &h.Lenient, &h.Skipped)
	h.Started = time.Unix(started, 0).UTC()
	return h, err
}

const isUnfinished = `step IN ('freeze', 'backup', 'forget', 'hand-over', 'purge')`

// Handovers lists an organisation's latest 1,000.
func (t *Team) Handovers(ctx context.Context, c Caller, org string) ([]Handover, error) {
	return Look(ctx, t, c, org, Admin, func(ctx context.Context, a *Act) ([]Handover, error) {
		return database.List(ctx, a, scanHandover, `SELECT * FROM handovers WHERE org = $1 ORDER BY started DESC, id LIMIT 1000`, org)
	})
}

// Unfinished lists those of every organisation that have a step to do.
func (t *Team) Unfinished(ctx context.Context) ([]Handover, error) {
	return database.List(ctx, t.DB, scanHandover, `SELECT * FROM handovers WHERE `+isUnfinished+` ORDER BY started`)
}

// Handover checks no caller.
func (t *Team) Handover(ctx context.Context, id string) (Handover, error) {
	return scanHandover(t.DB.QueryRowContext(ctx, `SELECT * FROM handovers WHERE id = $1`, id))
}

// Backups lists the offboardings that have made one.
func (t *Team) Backups(ctx context.Context) ([]Handover, error) {
	return database.List(ctx, t.DB, scanHandover, `SELECT * FROM handovers WHERE id = backup AND checksum <> '' ORDER BY started`)
}

// offboardingOf returns a member's.
func (a *Act) offboardingOf(ctx context.Context, m Member) (Handover, error) {
	h, err := scanHandover(a.QueryRowContext(ctx, `SELECT * FROM handovers WHERE member = $1 AND id = backup`, m.ID))
	if errors.Is(err, sql.ErrNoRows) {
		err = conflict(m.Label()+" has not been offboarded", "offboard them first")
	}
	return h, err
}

func (a *Act) begin(ctx context.Context, h Handover, successor, action string, leaver Member) (Handover, error) {
	var detail string
	if successor != "" {
		heir, err := a.activeMember(ctx, successor)
		if err != nil {
			return h, err
		} else if heir.ID == leaver.ID {
			return h, hint.Wrap(errors.New("nobody is their own successor"), "name another member, or none")
		}
		h.Successor, detail = heir.ID, "to "+heir.Label()
	}
	h.ID, h.Org, h.Member, h.Started = newID(), a.Org, leaver.ID, time.Now().UTC().Truncate(time.Second)
	h.Backup = cmp.Or(h.Backup, h.ID)
	if _, err := a.ExecContext(ctx, `INSERT INTO handovers VALUES ($1, $2, $3, $4, $5, $6, $7, 0, '', $8, FALSE, '')`,
		h.ID, h.Org, h.Member, h.Successor, h.Backup, h.Checksum, string(h.Step), h.Started.Unix()); err != nil {
		return h, err
	}
	return h, a.Record(ctx, action, leaver.Label(), detail)
}

// Offboard ends a member's credentials at once, and records the rest to be done. Asked again, it returns that record.
// Anybody may leave, but only an admin names a successor. possible is asked once the caller has been checked.
func (t *Team) Offboard(ctx context.Context, c Caller, org, id, successor string, possible func(context.Context, database.Querier) error) (h Handover, err error) {
	err = t.Do(ctx, c, org, Ordinary, func(ctx context.Context, a *Act) error {
		m, err := a.Member(ctx, id)
		if err != nil {
			return err
		}
		if !a.By.Role.AtLeast(Admin) && (m.ID != a.By.ID || successor != "") {
			return denied("only an admin offboards another member, or names a successor", "ask one")
		}
		if err := cmp.Or(a.outranks(m), possible(ctx, a)); err != nil {
			return err
		}
		if m.State != Active {
			h, err = a.offboardingOf(ctx, m)
			return err
		}
		if err := a.keepsAnOwner(ctx, m); err != nil {
			return err
		}
		if h, err = a.begin(ctx, Handover{Step: Freeze}, successor, "member.offboard", m); err != nil {
			return err
		}
		for _, statement := range []string{
			`UPDATE members SET state = 'leaving' WHERE id = $1`,
			`DELETE FROM credentials WHERE member = $1`,
			`DELETE FROM preview_links WHERE member = $1`,
			`DELETE FROM terms WHERE member = $1`,
			// What they were about to be given stays in its backup, for another to restore.
			`UPDATE handovers SET successor = '' WHERE successor = $1 AND ` + isUnfinished,
		} {
			if _, err := a.ExecContext(ctx, statement, m.ID); err != nil {
				return err
			}
		}
		return nil
	})
	return h, err
}

// afterOffboarding calls do with one that has ended.
func (t *Team) afterOffboarding(ctx context.Context, c Caller, org, id string, do func(context.Context, *Act, Member, Handover) (Handover, error)) (h Handover, err error) {
	err = t.Do(ctx, c, org, Admin, func(ctx context.Context, a *Act) error {
		m, err := a.outrankedMember(ctx, id)
		if err != nil {
			return err
		}
		if h, err = a.offboardingOf(ctx, m); err != nil {
			return err
		} else if m.State != Left {
			return conflict(m.Label()+" is still being offboarded", "wait until that has ended")
		}
		h, err = do(ctx, a, m, h)
		return err
	})
	return h, err
}

// Restore has a leaver's backup made into new sandboxes of a member's.
func (t *Team) Restore(ctx context.Context, c Caller, org, leaver, successor string) (Handover, error) {
	return t.afterOffboarding(ctx, c, org, leaver, func(ctx context.Context, a *Act, m Member, h Handover) (Handover, error) {
		if successor == "" {
			return h, hint.Wrap(errors.New("a restore needs a successor"), "name a member")
		}
		return a.begin(ctx, Handover{Backup: h.ID, Checksum: h.Checksum, Step: HandOver}, successor, "backup.restore", m)
	})
}

// Purge has a leaver's frozen sandboxes removed. Their backup stays.
func (t *Team) Purge(ctx context.Context, c Caller, org, leaver string) (Handover, error) {
	return t.afterOffboarding(ctx, c, org, leaver, func(ctx context.Context, a *Act, m Member, h Handover) (Handover, error) {
		if h.Step == HandOver {
			return h, conflict("the successor has yet to get their sandboxes", "wait until that has ended")
		} else if h.Step != Done {
			return h, nil
		}
		h.Step, h.Lenient = Purge, false
		if _, err := a.ExecContext(ctx, `UPDATE handovers SET step = 'purge', lenient = FALSE WHERE id = $1`, h.ID); err != nil {
			return h, err
		}
		return h, a.Record(ctx, "member.purge", m.Label(), "")
	})
}

// Skip has those of a leaver's handovers that are held up go on without what fails.
func (t *Team) Skip(ctx context.Context, c Caller, org, leaver string) error {
	return t.Do(ctx, c, org, Admin, func(ctx context.Context, a *Act) error {
		m, err := a.outrankedMember(ctx, leaver)
		if err != nil {
			return err
		}
		if held, err := database.Changed(ctx, a, `UPDATE handovers SET lenient = TRUE WHERE member = $1 AND problem <> ''`, m.ID); !held {
			return err
		}
		return a.Record(ctx, "offboarding.skip", m.Label(), "")
	})
}

// Advance records progress from was to now. It fails if another replica has been faster.
func (t *Team) Advance(ctx context.Context, was, now Handover) error {
	return t.Do(ctx, Server, was.Org, Operator, func(ctx context.Context, a *Act) error {
		if changed, err := database.Changed(ctx, a, `UPDATE handovers SET step = $1, checksum = $2, restored = $3, problem = $4, skipped = $8 WHERE id = $5 AND step = $6 AND restored = $7`,
			string(now.Step), now.Checksum, now.Restored, printable(now.Problem, 1000), was.ID, string(was.Step), was.Restored, printable(now.Skipped, 4000)); err != nil || !changed {
			return cmp.Or(err, errors.New("another replica has done that step"))
		}
		if now.Step == was.Step {
			return nil
		}
		if was.Step == Forget {
			if _, err := a.ExecContext(ctx, `UPDATE members SET state = 'left', claim = NULL WHERE id = $1`, was.Member); err != nil {
				return err
			}
		}
		leaver, err := a.Member(ctx, was.Member)
		if err != nil {
			return err
		}
		detail := map[Step]string{BackUp: "sha256 " + now.Checksum, HandOver: fmt.Sprint("sandboxes: ", now.Restored)}[was.Step]
		if now.Skipped != "" {
			detail += "; skipped " + printable(now.Skipped, 4000)
		}
		return a.Record(ctx, "offboarding."+string(was.Step), leaver.Label(), detail)
	})
}

func (a *Act) outrankedMember(ctx context.Context, id string) (Member, error) {
	m, err := a.Member(ctx, id)
	if err != nil {
		return m, err
	}
	return m, a.outranks(m)
}
