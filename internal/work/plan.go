package work

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/store"
)

// trunkRecord reports false if the last work of that name is no plan's.
func trunkRecord(machine Machine, plan string) (record Record, is bool) {
	for _, shelf := range []store.Shelf{store.Active, store.Waiting, store.Done} {
		if machine.Store.WorkFolder(shelf, plan).Read(recordFile, &record) == nil {
			return record, record.Plan == plan
		}
	}
	return record, false
}

// PlanState returns that of a plan's copy, or "" if none is kept.
func PlanState(machine Machine, plan string) State {
	if record, is := trunkRecord(machine, plan); is {
		return record.State
	}
	return ""
}

// branchesOn leaves out those that have been renamed to make way, and those that a lasting sandbox has taken up.
func branchesOn(machine Machine, shelf store.Shelf, plan string) (records []Record) {
	if _, is := trunkRecord(machine, plan); !is {
		return nil
	}
	for _, folder := range machine.Store.WorkFolders(shelf) {
		var r Record
		if folder.Read(recordFile, &r) == nil && r.Plan == plan && strings.HasPrefix(r.Name, plan+".") &&
			folder.Dir == machine.Store.WorkFolder(shelf, r.Name).Dir && !machine.Store.Folder(r.Name).IsLasting() {
			records = append(records, r)
		}
	}
	return records
}

// TaskCopies names those that wait beside a plan's copy. Other work has none.
func TaskCopies(machine Machine, name string) (names []string) {
	for _, r := range branchesOn(machine, store.Waiting, name) {
		names = append(names, r.Name)
	}
	slices.Sort(names)
	return names
}

// DiscardWithTasks is Discard, also for the TaskCopies. They go last, by which UndoWithTasks knows them.
func DiscardWithTasks(machine Machine, name string) (err error) {
	if err := Discard(machine, name); err != nil {
		return err
	}
	for _, task := range TaskCopies(machine, name) {
		err = cmp.Or(err, Discard(machine, task))
	}
	return err
}

// UndoWithTasks is Undo, and also brings back the copies that were discarded with a plan's.
func UndoWithTasks(machine Machine, name string) (undone string, notices []string, err error) {
	trunk, _ := trunkRecord(machine, name)
	if undone, notices, err = Undo(machine, name); err != nil || trunk.State != Discarded {
		return undone, notices, err
	}
	for _, r := range branchesOn(machine, store.Done, name) {
		if r.State != Discarded || r.Changed.Before(trunk.Changed) {
			continue
		}
		if _, _, err := Undo(machine, r.Name); err != nil {
			notices = append(notices, r.Name+" stays discarded: "+err.Error())
		}
	}
	return undone, notices, nil
}
