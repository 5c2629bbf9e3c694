//go:build linux

package native

import (
	"strings"
	"testing"
)

func TestUbuntusRestrictionHasOneCommand(t *testing.T) {
	for value, want := range map[string]int{"0": 0, "1": 1} {
		found := withholding(func(name string) string {
			return map[string]string{"kernel.apparmor_restrict_unprivileged_userns": value, "kernel.unprivileged_userns_clone": "1"}[name]
		})
		if len(found) != want || want > 0 && !strings.Contains(found[0], "hutch doctor --apparmor | sudo tee") {
			t.Errorf("with the restriction at %s: %q", value, found)
		}
	}
}
