package cgroup

import (
	"path/filepath"
	"strconv"
	"strings"
)

// FullestMemory returns the share of its memory cap that is in use, from 0 to 1, for
// the fullest of the caller's cgroup and those above it. Cache that can be dropped does not count.
func FullestMemory() (share float64) {
	own := of("self")
	root, path, capFile, usedFile, cacheKey := mountPoint, own[""], "memory.max", "memory.current", "inactive_file"
	if v1Path, hybrid := own["memory"]; hybrid {
		root, path, capFile, usedFile, cacheKey = mountPoint+"/memory", v1Path, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"
	}
	for dir := filepath.Join(root, path); strings.HasPrefix(dir, root); dir = filepath.Dir(dir) {
		if limit, _ := strconv.ParseInt(read(dir, capFile), 10, 64); limit > 0 && limit < 1<<60 {
			used, _ := strconv.ParseInt(read(dir, usedFile), 10, 64)
			share = max(share, float64(used-field(dir, "memory.stat", cacheKey))/float64(limit))
		}
	}
	return share
}
