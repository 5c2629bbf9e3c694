package backendtest

import (
	"os"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

func TestMain(m *testing.M) { os.Exit(testkit.Main(m)) }

func TestHost(t *testing.T) { Run(t, "host") }
