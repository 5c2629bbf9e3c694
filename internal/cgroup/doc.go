// Package cgroup caps and freezes a sandbox's processes with cgroups v1 or v2.
// It makes them beneath the caller's own, or in a scope that systemd delegates.
//
// The guest stays outside the cap, so that it outlives a workload that reaches it.
package cgroup
