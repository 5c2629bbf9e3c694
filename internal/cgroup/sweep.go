package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Sweep removes the cgroups beneath the caller's own whose keeper has died. It returns those, and any that would not go.
func Sweep() (removed, left []string) {
	own := of("self")
	parents := []string{filepath.Join(mountPoint, own[""])}
	if _, hybrid := own["memory"]; hybrid {
		dirs := parentsV1(own)
		if parents = nil; dirs == nil {
			return nil, nil
		}
		for _, controller := range controllersV1 { // the freezer first
			parents = append(parents, dirs[controller])
		}
	}
	for _, parent := range parents {
		entries, _ := os.ReadDir(parent)
		for _, entry := range entries {
			dir := filepath.Join(parent, entry.Name())
			if !entry.IsDir() || !mayBeLeftOver(entry.Name()) {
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
	}
	return removed, left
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
