package work

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/hutch/hutch/internal/gitpair"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/review"
	"github.com/hutch/hutch/internal/snapshot"
)

// MergeOptions say how to merge. Package hutch documents the fields.
type MergeOptions struct {
	Squash    bool
	ToBranch  string
	CopyLimit string
	Approve   func([]review.Flag) bool
}

// Outcome is what a merge did.
type Outcome struct {
	Files, Commits int
	Notices        []string
}

// Merge brings the work into the project, or changes nothing.
func (w *Work) Merge(options MergeOptions) (Outcome, error) {
	if options.CopyLimit != "" {
		var err error
		if w.Limit, err = policy.ParseSize(options.CopyLimit); err != nil {
			return Outcome{}, err
		}
		w.bind()
	}
	for _, pair := range w.Pairs {
		pair.Refused = nil // each gets another try
	}
	if w.State == Held {
		return w.retry()
	}
	seen, err := w.inspect()
	if err != nil {
		return Outcome{}, err
	}
	if (options.Squash || options.ToBranch != "") && !slices.ContainsFunc(w.Pairs, (*gitpair.Pair).IsRepository) {
		return Outcome{}, hint.Wrap(errors.New("the project is in no git repository"), "merge without --squash or --to-branch")
	}
	// Once before asking, so that nobody is asked about a merge that cannot be made.
	journal, kept, err := w.planMerge(options, seen.changes)
	if err == nil && len(seen.flags) > 0 {
		if options.Approve == nil || !options.Approve(seen.flags) {
			return Outcome{}, hint.Because(hint.Flagged, fmt.Errorf("these changes need your approval: %s", hint.List(review.Summary(seen.flags))),
				fmt.Sprintf("read them with `hutch diff %s`, then add --force", hint.ShellWord(w.Name)), flaggedPaths(seen.flags)...)
		}
		journal, kept, err = w.planMerge(options, seen.changes) // the user may have taken their time
	}
	if err != nil {
		return Outcome{}, err
	}
	outcome := Outcome{Files: len(journal.Files), Commits: len(seen.commits)}
	outcome.Notices = w.report(func(pair *gitpair.Pair) map[string]gitpair.Outcome { return kept[pair] })
	if len(seen.nested) > 0 {
		outcome.Notices = append(outcome.Notices, "left out, with its history: "+hint.List(seen.nested))
	}
	if options.ToBranch == "" && journal.To == Waiting {
		outcome.Notices = append(outcome.Notices, fmt.Sprintf("the copy is kept for what was refused, until `hutch discard %s`", hint.ShellWord(w.Name)))
	}
	if options.ToBranch != "" && !slices.ContainsFunc(journal.Repositories, func(u gitpair.Update) bool { return len(u.Moves) > 0 }) {
		return Outcome{}, hint.Wrap(errors.New("there is nothing to put on a branch"), "it takes the branch that the copy has checked out; `hutch diff` shows what the copy holds")
	}
	notices, err := w.commit(journal)
	outcome.Notices = append(outcome.Notices, notices...)
	return outcome, err
}

func flaggedPaths(flags []review.Flag) []string {
	var paths []string
	for _, flag := range flags {
		paths = append(paths, flag.Path)
	}
	return slices.Compact(paths)
}

// retry is the merge of a live run whose commits could not all come out.
func (w *Work) retry() (Outcome, error) {
	w.Snapshot = false // a checkpoint taken now would hold the user's later edits
	notices, err := w.Finish()
	if err == nil && w.State == Held {
		err = hint.Wrap(errors.New(notices[0]), "the sandbox's git data is under "+w.folder.Dir+"; run git there only inside a sandbox")
	}
	return Outcome{Notices: notices}, err
}

func (w *Work) planMerge(options MergeOptions, changes []snapshot.Change) (Journal, map[*gitpair.Pair]map[string]gitpair.Outcome, error) {
	journal, kept := Journal{Action: "merge", To: Merged}, map[*gitpair.Pair]map[string]gitpair.Outcome{}
	var conflicts []string
	m, err := w.manifest()
	if err != nil {
		return Journal{}, nil, err
	}
	unseen := hostpath.Strings(w.Withheld)
	for _, name := range m.Overlays {
		unseen = append(unseen, filepath.Join(string(w.Project), string(name)))
	}
	for _, pair := range w.Pairs {
		merge := gitpair.Merge{Name: w.Name, Squash: options.Squash, ToBranch: options.ToBranch, Tree: w.tree(), Unseen: unseen}
		for _, c := range changes {
			if path := filepath.Join(string(w.Project), string(c.Path)); w.owner(path) == pair {
				merge.Changed = append(merge.Changed, path)
			}
		}
		update, aside, err := pair.PlanMerge(merge)
		pair.Rest()
		if found := (gitpair.Conflicts{}); errors.As(err, &found) {
			for _, path := range found {
				conflicts = append(conflicts, w.relative(path))
			}
		} else if err != nil {
			return Journal{}, nil, err
		}
		journal.Repositories, kept[pair] = append(journal.Repositories, update), aside
	}
	if options.ToBranch != "" {
		journal.To = Waiting
		return journal, kept, nil
	}
	if w.anyRefused() {
		journal.To = Waiting // what was refused is nowhere else
	}
	journal.Files, err = w.mergeFiles(changes)
	if files := (*hint.Reasoned)(nil); len(conflicts) > 0 {
		if errors.As(err, &files) {
			conflicts = append(conflicts, files.Paths...)
		}
		err = snapshot.Conflict(slices.Compact(slices.Sorted(slices.Values(conflicts))))
	}
	return journal, kept, err
}

func (w *Work) mergeFiles(changes []snapshot.Change) ([]snapshot.Change, error) {
	project, err := snapshot.Open(string(w.Project))
	if err != nil {
		return nil, err
	}
	defer project.Close()
	tree, err := snapshot.Open(w.tree().Dir)
	if err != nil {
		return nil, err
	}
	defer tree.Close()
	return snapshot.Merger{Project: project, Copy: tree, Blobs: w.blobs(), Limit: w.Limit, Added: w.addedByUser}.Merge(changes)
}

// addedByUser only helps to find renames, so it does without what it cannot learn.
func (w *Work) addedByUser() []string {
	m, _ := w.manifest()
	known := map[string]bool{}
	for _, file := range m.Files {
		known[string(file.Path)] = true
	}
	listed, _ := w.gather(gitpair.Tree{Project: string(w.Project), Dir: string(w.Project)}, (*gitpair.Pair).Listed)
	return slices.DeleteFunc(listed, func(name string) bool { return known[name] || snapshot.InGit(name) })
}
