package backendtest

import (
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

func TestAppContainer(t *testing.T) {
	Run(t, "appcontainer", testkit.Require(t, "git", "install Git for Windows"))
}
