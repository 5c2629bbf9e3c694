//go:build !crashtest

// Package crash marks the moments between the steps that change stored work.
// Tests build hutch with the tag crashtest, and kill it at each in turn.
package crash

// Point does nothing in an ordinary build.
func Point() {}
