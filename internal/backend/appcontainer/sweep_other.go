//go:build !windows

package appcontainer

// Sweep has nothing to take back, since only Windows makes grants.
func Sweep(string) {}
