//go:build !linux

package cgroup

// Sweep finds nothing: only Linux has cgroups.
func Sweep(...string) (removed, left []string) { return nil, nil }
