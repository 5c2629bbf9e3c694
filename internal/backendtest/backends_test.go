package backendtest

import (
	"fmt"
	"os"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hutch/hutch/internal/testkit"
)

func TestMain(m *testing.M) { os.Exit(testkit.Main(m)) }

func TestNative(t *testing.T) { Run(t, "native") }

func TestHost(t *testing.T) { Run(t, "host") }

func pushed(t *testing.T) string {
	return testkit.ServeRegistry(t, false).Push("busybox:1", testkit.Image(t, v1.Config{}, testkit.Busybox(t)))
}

func TestNativeOnAnImage(t *testing.T) { Run(t, "native:"+pushed(t)) }

func TestImage(t *testing.T) {
	engine := testkit.RequireEngine(t)
	Run(t, "image:"+pushed(t), engine.Program)
}

func TestContainer(t *testing.T) {
	engine, shared := testkit.RequireEngine(t), testkit.TempDir(t)
	t.Setenv("TMPDIR", shared) // and so each check's project
	Run(t, "container:"+engine.Container("--volume="+shared+":"+shared, fmt.Sprintf("--user=%d:%d", os.Getuid(), os.Getgid())), engine.Program)
}
