//go:build slow && linux

package soak

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The kinds of item.
const file, commit, secret = "file", "commit", "secret"

// auditEvery is how many lives an item must outlast at most. Clearing then keeps the project small.
const auditEvery = 50

// An item has been acknowledged. A commit's name is its id.
type item struct {
	kind, name, value string
	// aside marks a commit that hutch has kept under refs/hutch, because a fault kept the branch from moving.
	aside bool
}

func (it item) inHome() bool { return strings.HasPrefix(it.name, "~/") }

func (u *user) judge(it item, place string, found bool) error {
	if u.counts.add("checks "+place, it.kind, 1); found {
		return nil
	}
	u.counts.add("lost", it.kind, 1)
	return fmt.Errorf("lost: the %s %s, %s", it.kind, it.name, place)
}

func (u *user) isKeptAside(it item) bool {
	return u.try("git", "for-each-ref", "--points-at="+it.name, "refs/hutch/*/heads/main").stdout != ""
}

// noteKeptAside is only for a life that met a fault.
func (u *user) noteKeptAside(items []item) {
	for i, it := range items {
		if it.kind == commit && u.isKeptAside(it) {
			items[i].aside = true
			u.counts.add("kept aside", commit, 1)
		}
	}
}

// checkProject looks for files and commits on the host, without hutch. A commit must be on the user's branch, unless it is aside.
func (u *user) checkProject(items []item) (lost error) {
	var history string
	if slices.ContainsFunc(items, func(it item) bool { return it.kind == commit }) {
		history = u.try("git", "rev-list", "--max-count=200", "HEAD").stdout
	}
	for _, it := range items {
		switch it.kind {
		case file:
			content, _ := os.ReadFile(filepath.Join(u.project, it.name))
			lost = errors.Join(lost, u.judge(it, "on the host", string(content) == it.value+"\n"))
		case commit:
			lost = errors.Join(lost, u.judge(it, "on the host", strings.Contains(history, it.name) || it.aside && u.isKeptAside(it)))
		}
	}
	return lost
}

// checkInside looks for items with a hutch command that takes a script. It must succeed at the first try.
func (u *user) checkInside(items []item, byServer bool, command ...string) (lost error) {
	script, wanted := "true", make([]string, len(items))
	for i, it := range items {
		switch it.kind {
		case file:
			script, wanted[i] = script+fmt.Sprintf(`; echo "%d $(cat %s)"`, i, it.name), it.value
		case commit:
			script, wanted[i] = script+fmt.Sprintf(`; echo "%d $(git log -1 --format=%%s %s)"`, i, it.name), it.value
		case secret: // whose value would be masked
			script, wanted[i] = script+fmt.Sprintf(`; echo "%d $(printf %%s "$%s" | sha256sum)"`, i, it.name), fmt.Sprintf("%x  -", sha256.Sum256([]byte(it.value)))
			command = append(command, "--reveal="+it.name)
		}
	}
	r := u.run(call{program: "hutch", args: append(command, "sh", "-c", script), byServer: byServer}, nil)
	if r.err != nil {
		return r.err
	}
	for i, it := range items {
		lost = errors.Join(lost, u.judge(it, "inside", strings.Contains("\n"+r.stdout, fmt.Sprintf("\n%d %s\n", i, wanted[i]))))
	}
	return lost
}

// audit checks the whole ledger again, the repository, and what is left in the state folder. Then it clears the ledger.
func (u *user) audit() error {
	u.transcript.Reset()
	secrets := slices.DeleteFunc(slices.Clone(u.ledger), func(it item) bool { return it.kind != secret })
	if err := errors.Join(
		u.checkProject(u.ledger), u.checkInside(secrets, false, "run", "--workspace=private"),
		u.try("git", "fsck", "--strict", "--no-dangling").err, u.try("hutch", "prune").err,
	); err != nil {
		return err
	}
	if err := cmp.Or(u.settle(false), u.report(map[string][]string{"state": u.matches("scratch/*", "sandboxes/*/files*", "sandboxes/*/keeper.sock", "containers/live/*", "containers/kept/*")})); err != nil {
		return err
	}
	script := "git add -A; git commit -qm audit --allow-empty; git rm -q --ignore-unmatch 'life-*'; git commit -qm clear --allow-empty"
	for _, it := range secrets {
		script += "; hutch secret rm " + it.name
	}
	u.ledger = nil
	return u.try("sh", "-ec", script).err
}
