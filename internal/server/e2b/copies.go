package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/hub"
)

const (
	maxForks       = 20
	snapshotPrefix = "e2b-snapshot-"
	filesOnly      = "a snapshot or a fork has the files of its source, and neither its processes nor its /tmp"
)

// copy makes r a stopped duplicate of from, whose turn it needs.
func (s *server) copy(ctx context.Context, from record, r *record) error {
	r.OneAccount = from.OneAccount
	return s.Fork(ctx, from.ID, r.ID)
}

type forkRequest struct {
	timed
	Count *int `json:"count"`
}

func (s *server) fork(w http.ResponseWriter, request *http.Request, source *box, asked forkRequest) (err error) {
	ctx, from, count := context.WithoutCancel(request.Context()), source.record(), *cmp.Or(asked.Count, new(1))
	like := from
	like.State, like.Contexts, like.Request = running, nil, ""
	if like.Term, err = asked.firstTerm(); err != nil {
		return err
	}
	if count < 1 || count > maxForks {
		return invalid(fmt.Sprint("ask for 1 to ", maxForks), "the count cannot be %d", count)
	}
	if from.State == paused {
		return hint.Because(hint.Conflict, errors.New("the sandbox is paused and cannot be forked"), "resume it first")
	}
	s.notify(w, filesOnly)
	forks, failures := make([]*box, count), make([]error, count)
	for i := range forks {
		like.ID = newID(sandboxPrefix) + s.Suffix()
		forks[i] = s.claim(like.ID)
		defer forks[i].turn.Unlock()
		// The rest are copies of the first, which has not started, so that all are of one moment.
		if failures[i] = s.build(forks[i], like, func(r *record) error { return s.copy(ctx, from, r) }); failures[i] == nil {
			from = forks[i].record()
		}
	}
	results := make([]object, count)
	for i, b := range forks {
		if err = failures[i]; err == nil {
			if err = s.resume(ctx, b, like.Term); err != nil {
				_ = s.remove(b) // or else its deadline tries again
			}
		}
		if results[i] = (object{"sandbox": s.connection(b.record())}); err != nil {
			results[i] = object{"error": problem(hub.StatusOf(err), err)}
		}
	}
	return reply(w, http.StatusCreated, results)
}

var snapshotName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._/-]{0,127}(:[a-zA-Z0-9._-]{1,64})?$`)

func tagged(name string) string {
	if strings.Contains(name, ":") {
		return name
	}
	return name + ":default"
}

// snapshotsNamed returns the newest first. There are several only while one replaces another.
func (s *server) snapshotsNamed(name string) []record {
	name = tagged(name)
	found := s.records(func(r record) bool { return r.State == kept && r.Snapshot == name })
	slices.SortFunc(found, func(a, b record) int { return positionOf(b).compare(positionOf(a)) })
	return found
}

func isSnapshot(r record) bool { return r.State == kept }

// takeSnapshot returns one with its turn held, or nil.
func (s *server) takeSnapshot(name string) *box {
	if slices.Contains(usualTemplates, name) {
		return nil
	}
	for found := s.snapshotsNamed(name); len(found) > 0; found = s.snapshotsNamed(name) {
		if b := s.takeIf(found[0].ID, isSnapshot); b != nil {
			return b
		}
	}
	return nil
}

type snapshotRequest struct {
	ofMemory
	Name string `json:"name"`
}

func (s *server) checkSnapshot(asked snapshotRequest) error {
	bare, _, _ := strings.Cut(asked.Name, ":")
	switch isImage, _ := s.hasImage(asked.Name); { // what cannot name an image hides none
	case is(asked.Memory, true):
		return unsupported("snapshots of memory", "ask for the mode filesystem, or pause the sandbox, which keeps its processes")
	case asked.Name != "" && !snapshotName.MatchString(asked.Name):
		return invalid("use up to 128 letters, digits and ._/-, with :TAG if need be", "%.200q cannot name a snapshot", asked.Name)
	case isImage || slices.Contains(usualTemplates, bare):
		return hint.Because(hint.Exists, fmt.Errorf("%q is a template", asked.Name), "give the snapshot another name")
	}
	return nil
}

func (s *server) snapshot(w http.ResponseWriter, request *http.Request) error {
	asked, err := read[snapshotRequest](request)
	if err = cmp.Or(err, s.checkSnapshot(asked)); err != nil {
		return err
	}
	source, err := s.take(request.PathValue("id"))
	if err != nil {
		return err
	}
	r := record{ID: newID(snapshotPrefix), State: kept, Source: source.record().ID}
	r.Snapshot = tagged(cmp.Or(asked.Name, r.ID))
	b := s.claim(r.ID)
	err = s.build(b, r, func(r *record) error {
		ctx := context.WithoutCancel(request.Context())
		if err := s.copy(ctx, source.record(), r); err != nil {
			return err
		}
		return s.setHeaders(ctx, r.ID, nil) // what is made from it has rules of its own
	})
	b.turn.Unlock()
	if source.turn.Unlock(); err != nil {
		return err
	}
	if all := s.snapshotsNamed(r.Snapshot); len(all) > 1 {
		if err := s.removeSnapshots(all[1:]); err != nil {
			return err
		}
	}
	if asked.Memory == nil {
		s.notify(w, filesOnly)
	}
	return reply(w, http.StatusCreated, describeSnapshot(r))
}

func (s *server) removeSnapshots(list []record) (err error) {
	for _, r := range list {
		if b := s.takeIf(r.ID, isSnapshot); b != nil {
			err = cmp.Or(err, s.remove(b))
			b.turn.Unlock()
		}
	}
	return err
}

func describeSnapshot(r record) object {
	names := []string{}
	if r.Snapshot != tagged(r.ID) {
		names = append(names, r.Snapshot)
	}
	return object{"snapshotID": r.Snapshot, "names": names}
}

func (s *server) listSnapshots(w http.ResponseWriter, request *http.Request) error {
	query := request.URL.Query()
	source, name := query.Get("sandboxID"), query.Get("name")
	return s.page(w, query, describeSnapshot, func(r record) bool {
		return isSnapshot(r) && (source == "" || r.Source == source) && (name == "" || strings.HasPrefix(r.Snapshot+":", name+":"))
	})
}

func (s *server) deleteSnapshot(_ http.ResponseWriter, request *http.Request) error {
	name := request.PathValue("id")
	found := s.snapshotsNamed(name)
	if len(found) == 0 {
		return hint.Because(hint.NotFound, fmt.Errorf("the snapshot %.200q was not found", name), "GET /snapshots lists them; `hutch image rm` removes an image")
	}
	return s.removeSnapshots(found)
}
