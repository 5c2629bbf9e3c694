// Package gondolin runs virtual machines with Gondolin, on its own image.
//
// It goes through Gondolin's JavaScript API, since its command picks KVM wherever the device opens, and cannot leave the network out.
// The machine has one disk, which is Gondolin's. So what a sandbox changes outside the host's folders is in memory, and a stop loses it.
package gondolin

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/vm"
	"github.com/hutch/hutch/internal/vm/tether"
)

// Argument is the only one that may follow the backend's name.
const Argument = "default"

//go:embed driver.mjs
var driver []byte

const driverFile = "driver.mjs"

// imageVariables say where Gondolin keeps its image, and how it gets one.
var imageVariables = []string{
	"HOME", "XDG_CACHE_HOME", "GONDOLIN_GUEST_DIR", "GONDOLIN_DEFAULT_IMAGE", "GONDOLIN_IMAGE_STORE", "GONDOLIN_IMAGE_REGISTRY_URL",
	"NODE_EXTRA_CA_CERTS", "NODE_USE_ENV_PROXY", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy",
}

// Monitor implements vm.Monitor.
type Monitor struct{}

type machine struct{ *tether.Machine }

// Layout implements vm.Hosted.
func (machine) Layout() vm.Layout { return vm.Layout{} }

// Boot implements vm.Monitor.
func (Monitor) Boot(_ context.Context, spec vm.Spec) (vm.Machine, error) {
	if spec.Argument != Argument {
		return nil, hint.Wrap(fmt.Errorf("gondolin has no machine %q", spec.Argument), "use gondolin:"+Argument+", or qemu:IMAGE for an image of your own")
	}
	s, err := findSetup(spec.Host)
	if err != nil {
		return nil, err
	}
	m, err := tether.New(filepath.Join(spec.Dir, "gondolin"))
	if err != nil {
		return nil, err
	}
	// With a folder of sessions to itself, the machine is not in the user's `gondolin list`.
	m.Env = append(tether.Inherited(imageVariables...), tether.Path(spec.Host), "GONDOLIN_SESSIONS_DIR=sessions", "TMPDIR="+m.Dir)
	orders, _ := json.Marshal(map[string]any{
		"library": s.library, "qemu": s.qemu, "accelerator": s.accelerator,
		"cpus": spec.CPUs, "mebibytes": spec.Memory >> 20, "args": []string{vm.Entry, vm.OnStdio},
	})
	node := exec.Command(s.node, driverFile, string(orders))
	node.ExtraFiles = []*os.File{spec.Program}
	if err = os.WriteFile(filepath.Join(m.Dir, driverFile), driver, 0o600); err == nil {
		err = m.Carry(node)
	}
	if err != nil {
		m.Close()
		return nil, fmt.Errorf("start Gondolin: %w", err)
	}
	return machine{m}, nil
}
