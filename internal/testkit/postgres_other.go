//go:build !linux

package testkit

import "testing"

// Postgres starts one only on Linux.
func Postgres(t testing.TB) string {
	t.Helper()
	Missing(t, "the tests start PostgreSQL only on Linux")
	return ""
}
