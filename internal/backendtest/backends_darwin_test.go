package backendtest

import (
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

func TestSeatbelt(t *testing.T) {
	Run(t, "seatbelt", testkit.Require(t, "git", "run xcode-select --install"))
}
