package gondolin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/vm"
	"github.com/hutch/hutch/internal/vm/tether"
)

const (
	packageName = "@earendil-works/gondolin"
	installHint = "install Gondolin: `npm install -g " + packageName + "`"
	nodeHint    = "install a current Node.js, and put it first on PATH"
	qemuHint    = "install QEMU: `brew install qemu`, or on Debian and Ubuntu the package qemu-system-x86 or qemu-system-arm"
	// oldest is the first release that the driver was checked against.
	oldest   = "0.14.0"
	emulator = "tcg"
)

// manifest is Gondolin's package.json.
type manifest struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Main    string `json:"main"`
	Engines struct {
		Node string `json:"node"`
	} `json:"engines"`
}

// setup is how Gondolin runs on this host.
type setup struct {
	manifest
	library, node, qemu string
	accelerator         string
	// whyEmulated is set if the accelerator is the emulator.
	whyEmulated string
}

func findSetup(host vm.Host) (s setup, err error) {
	if err := s.findPackage(host); err != nil {
		return s, err
	}
	if s.node = host.Find("node"); s.node == "" {
		return s, hint.Wrap(fmt.Errorf("there is no node, and Gondolin needs Node.js %s", s.Engines.Node), nodeHint)
	}
	name := vm.QEMUProgram()
	if s.qemu = host.Find(name); s.qemu == "" {
		return s, hint.Wrap(fmt.Errorf("there is no %s, which Gondolin needs", name), qemuHint)
	}
	if s.accelerator = emulator; host.Accelerator == "emulated" {
		s.whyEmulated = `vm.accelerator is "emulated"`
	} else if hardware, err := hypervisor(); err == nil {
		s.accelerator = hardware
	} else if host.Accelerator == "hardware" {
		return s, hint.Wrap(err, `or accept a slow, emulated VM: set vm.accelerator to "auto"`)
	} else {
		s.whyEmulated = strings.Join(append([]string{err.Error()}, hint.Of(err)...), "; ")
	}
	return s, nil
}

// findPackage follows the command, which npm makes a link to dist/bin/gondolin.js.
func (s *setup) findPackage(host vm.Host) error {
	command := host.Find("gondolin")
	if command == "" {
		return hint.Wrap(errors.New("gondolin is not installed"), installHint)
	}
	script, _ := filepath.EvalSymlinks(command)
	dir := filepath.Join(script, "../../..")
	data, err := hostpath.ReadFile(filepath.Join(dir, "package.json"), 1<<20)
	if script == "" || err != nil || json.Unmarshal(data, &s.manifest) != nil || s.Name != packageName {
		return hint.Wrap(fmt.Errorf("%s does not lead to the package %s", command, packageName), installHint)
	}
	if isOlder(s.Version, oldest) {
		return hint.Wrap(fmt.Errorf("this Gondolin is %s, and hutch needs %s or later", s.Version, oldest), installHint)
	}
	s.library = filepath.Join(dir, s.Main)
	return nil
}

// Check implements vm.Monitor.
func (Monitor) Check(ctx context.Context, host vm.Host) (vm.Fitness, error) {
	s, err := findSetup(host)
	if err != nil {
		return vm.Fitness{}, err
	}
	node, err := askVersion(ctx, host, s.node)
	if err == nil && isOlder(node, s.Engines.Node) {
		err = fmt.Errorf("%s is Node.js %s, and Gondolin needs %s", s.node, node, s.Engines.Node)
	}
	if err != nil {
		return vm.Fitness{}, hint.Wrap(err, nodeHint)
	}
	qemu, err := askVersion(ctx, host, s.qemu)
	if err != nil {
		return vm.Fitness{}, hint.Wrap(err, qemuHint)
	}
	how := map[string]string{emulator: ", emulated", "kvm": " with KVM", "hvf": " with Apple's hypervisor"}[s.accelerator]
	return vm.Fitness{Detail: fmt.Sprintf("Gondolin %s on Node.js %s and QEMU %s%s", s.Version, node, qemu, how), Emulated: s.whyEmulated, Caveats: []string{
		"Gondolin and its QEMU run as you, with no wall of hutch's around them",
		"what is changed outside the workspace, the home and the shared folders takes the machine's memory, and is lost when it stops",
	}}, nil
}

func askVersion(ctx context.Context, host vm.Host, program string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	command := exec.CommandContext(ctx, program, "--version")
	command.Dir, command.Env, command.WaitDelay = "/", append(tether.Inherited("HOME"), tether.Path(host)), time.Second
	out, err := command.Output()
	version := firstVersion(string(out))
	if err == nil && version == "" {
		err = errors.New("it names none")
	}
	if err != nil {
		return "", fmt.Errorf("ask %s for its version: %w", program, err)
	}
	return version, nil
}

func firstVersion(text string) string { return regexp.MustCompile(`\d+(\.\d+)*`).FindString(text) }

// isOlder compares the first version in each text, so the second may be a range such as ">=22.19.0".
func isOlder(version, than string) bool {
	numbers := func(text string) (all []int) {
		for part := range strings.SplitSeq(firstVersion(text), ".") {
			n, _ := strconv.Atoi(part)
			all = append(all, n)
		}
		return all
	}
	return slices.Compare(numbers(version), numbers(than)) < 0
}
