package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Sweep removes the cgroups whose keeper has died: those beneath the caller's own, and known,
// which come from a Group's Dirs. It returns what it removed, and what would not go.
func Sweep(known ...string) (removed, left []string) {
	if removed, left = sweepOnce(known); len(left) == 0 {
		return removed, nil
	}
	// A keeper that was still dying kept its freezer, and with that the rest.
	more, left := sweepOnce(known)
	return append(removed, more...), left
}

func sweepOnce(known []string) (removed, left []string) {
	for _, dir := range append(known, beneathOwn()...) {
		if !strings.HasPrefix(dir, mountPoint+"/") || !mayBeLeftOver(filepath.Base(dir)) {
			continue
		}
		held, err := hold(dir)
		if err != nil {
			continue
		}
		// Its guest has killed every process already, but frozen ones wait to be thawed.
		_ = write(dir, "freezer.state", "THAWED")
		if await(time.Second, func() bool { return removeTree(dir) }) {
			removed = append(removed, dir)
		} else {
			left = append(left, dir)
		}
		held.Close()
	}
	return removed, left
}

func beneathOwn() (found []string) {
	own := of("self")
	parents := []string{filepath.Join(mountPoint, own[""])}
	if _, hybrid := own["memory"]; hybrid {
		dirs := parentsV1(own)
		if parents = nil; dirs == nil {
			return nil
		}
		for _, controller := range controllersV1 { // the freezer first
			parents = append(parents, dirs[controller])
		}
	}
	for _, parent := range parents {
		entries, _ := os.ReadDir(parent)
		for _, entry := range entries {
			if entry.IsDir() && strings.HasPrefix(entry.Name(), namePrefix) {
				found = append(found, filepath.Join(parent, entry.Name()))
			}
		}
	}
	return found
}

// mayBeLeftOver spares a new cgroup whose owner has yet to lock it.
func mayBeLeftOver(name string) bool {
	var pid int
	var made int64
	if _, err := fmt.Sscanf(name, namePrefix+"%d-%d-", &pid, &made); err != nil || pid <= 0 || strings.HasSuffix(name, scopeSuffix) {
		return false
	}
	stat := read(fmt.Sprint("/proc/", pid), "stat")
	return stat == "" || strings.Contains(stat, ") Z ") || time.Since(time.Unix(made, 0)) > time.Minute
}
