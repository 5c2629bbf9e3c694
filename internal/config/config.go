// Package config reads the user's config.toml and a project's hutch.toml, and lays their policies over each other.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
)

// Config is the file, with defaults for what it leaves out. docs/life.md describes the keys.
type Config struct {
	// Layer is the policy in it.
	Layer Layer `toml:"-"`
	// Content is the file as it was read.
	Content []byte `toml:"-"`

	Admission struct {
		Awake, Building int
		Wait            Duration
	}
	// Boost holds text like the flags', or bare numbers.
	Boost struct{ CPUs, Memory, Disk, Pids any }
	// Pressure holds the percentages of memory in use at which each level begins.
	Pressure struct{ Warning, Critical, Emergency float64 }
	Terminal struct{ Title bool }
	// Images says where the image named default is pulled from, and how it is built otherwise.
	Images struct {
		Default   string
		BuildArgs []string `toml:"build-args"`
	}
	// Plans are the usual plan.Limits.
	Plans struct {
		Delegations, Running, Depth, Tasks int
		Step, Wall                         Duration
	}
	// Kubernetes is pod.Settings.
	Kubernetes struct {
		Namespace       string
		GuestImage      string `toml:"guest-image"`
		StorageClass    string `toml:"storage-class"`
		RuntimeClass    string `toml:"runtime-class"`
		PullSecret      string `toml:"pull-secret"`
		Warm, Reserve   int
		Queue, Patience Duration
	}
	// VM is vm.Settings.
	VM struct {
		Kernel, Modules, Accelerator, Files string
		Template                            bool
		Patience                            Duration
	}
}

// Duration is written like "90s".
type Duration struct{ time.Duration }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) (err error) {
	if d.Duration, err = time.ParseDuration(string(text)); err != nil || d.Duration < 0 {
		return fmt.Errorf(`%.40q is not a time like "90s" or "15m"`, text)
	}
	return nil
}

// The choices of [vm].
var accelerators, fileCarriers = []string{"auto", "hardware", "emulated"}, []string{"auto", "virtiofs", "link"}

// tableKeys are those that only config.toml has.
var tableKeys = strings.Fields(`admission.awake admission.building admission.wait boost.cpus boost.memory boost.disk
	boost.pids pressure.warning pressure.critical pressure.emergency terminal.title images.default images.build-args
	vm.kernel vm.modules vm.accelerator vm.files vm.template vm.patience
	kubernetes.namespace kubernetes.guest-image kubernetes.storage-class kubernetes.runtime-class kubernetes.pull-secret
	kubernetes.warm kubernetes.reserve kubernetes.queue kubernetes.patience
	plans.delegations plans.running plans.depth plans.tasks plans.step plans.wall`)

// Path returns where the file is, or would be.
func Path(home, stateDir string) string {
	beside := filepath.Join(stateDir, "config.toml")
	if _, err := os.Stat(beside); err == nil {
		return beside
	}
	dir := os.Getenv("XDG_CONFIG_HOME")
	if !filepath.IsAbs(dir) {
		dir = usualDir(home)
	}
	return filepath.Join(dir, "hutch", "config.toml")
}

// usualDir is os.UserConfigDir for a home of the caller's choice.
func usualDir(home string) string {
	switch runtime.GOOS {
	case "darwin":
		return filepath.Join(home, "Library", "Application Support")
	case "windows":
		if dir := os.Getenv("APPDATA"); filepath.IsAbs(dir) {
			return dir
		}
		return filepath.Join(home, "AppData", "Roaming")
	}
	return filepath.Join(home, ".config")
}

// AwakeVariable holds the default of admission.awake. hutchd sets it by the machine's memory.
const AwakeVariable = "HUTCH_AWAKE"

// Defaults is what holds without a file.
func Defaults() (c Config) {
	c.Admission.Awake, c.Admission.Building, c.Admission.Wait = 4, 3, Duration{2 * time.Minute}
	if awake, err := strconv.Atoi(os.Getenv(AwakeVariable)); err == nil {
		c.Admission.Awake = min(max(awake, 1), 10_000)
	}
	c.Pressure.Warning, c.Pressure.Critical, c.Pressure.Emergency = 80, 90, 95
	c.Terminal.Title = true
	c.VM.Accelerator, c.VM.Files, c.VM.Template = "auto", "auto", true
	c.Kubernetes.Namespace, c.Kubernetes.Reserve = "hutch-sandboxes", 10
	c.Kubernetes.Queue, c.Kubernetes.Patience = Duration{time.Minute}, Duration{5 * time.Minute}
	return c
}

// Load reads the file at path, which need not exist.
func Load(path string) (Config, error) {
	c := Defaults()
	data, err := hostpath.ReadFile(path, MaxFile)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	if err == nil {
		c.Layer.Name, c.Content = path, data
		err = c.parse(data)
	}
	if err != nil {
		return Defaults(), hint.Wrap(fmt.Errorf("%s: %w", path, err), "correct the file, or move it away to use the defaults")
	}
	return c, nil
}

// ParseUser returns the policy of an earlier config.toml, as far as it can be read.
func ParseUser(path string, data []byte) Layer {
	l := Layer{Name: path}
	_, _ = l.parse(data, tableKeys)
	return l
}

func (c *Config) parse(data []byte) error {
	text, err := c.Layer.parse(data, tableKeys)
	if err == nil {
		err = PlaceError(toml.Unmarshal(text, c))
	}
	if err != nil {
		return err
	}
	if min(c.Admission.Awake, c.Admission.Building) < 1 || max(c.Admission.Awake, c.Admission.Building) > 10_000 {
		return errors.New("admission.awake and admission.building must be from 1 to 10000")
	}
	if m := c.Pressure; !slices.IsSorted([]float64{0, m.Warning, m.Critical, m.Emergency, 100}) {
		return errors.New("pressure.warning, pressure.critical and pressure.emergency must be rising percentages")
	}
	if !slices.Contains(accelerators, c.VM.Accelerator) || !slices.Contains(fileCarriers, c.VM.Files) {
		return errors.New(`vm.accelerator must be "auto", "hardware" or "emulated", and vm.files "auto", "virtiofs" or "link"`)
	}
	if slices.ContainsFunc([]string{c.VM.Kernel, c.VM.Modules}, func(path string) bool { return path != "" && !filepath.IsAbs(path) }) {
		return errors.New("vm.kernel and vm.modules must be absolute paths")
	}
	if _, err := c.Ceiling(policy.Limits{}); err != nil {
		return fmt.Errorf("boost: %w", err)
	}
	return c.checkKubernetes()
}

func (c *Config) checkKubernetes() error {
	k := c.Kubernetes
	isBad := func(name string) bool {
		return len(name) > 253 || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789.-") != ""
	}
	switch {
	case k.Namespace == "" || slices.ContainsFunc([]string{k.Namespace, k.StorageClass, k.RuntimeClass, k.PullSecret}, isBad):
		return errors.New("kubernetes.namespace, storage-class, runtime-class and pull-secret must be names of small letters, digits, - and dots")
	case len(k.GuestImage) > 500 || strings.ContainsAny(k.GuestImage, " \t\n"):
		return errors.New("kubernetes.guest-image must name an image")
	case k.Warm < 0 || k.Warm > 1000 || k.Reserve < 1 || k.Reserve > 100:
		return errors.New("kubernetes.warm must be from 0 to 1000, and kubernetes.reserve from 1 to 100")
	case k.Patience.Duration < time.Second || k.Patience.Duration > 24*time.Hour:
		return errors.New(`kubernetes.patience must be from "1s" to "24h"`)
	}
	return nil
}

// Ceiling returns the limits of a boost, from defaults where the file sets none.
func (c Config) Ceiling(defaults policy.Limits) (policy.Limits, error) {
	text := func(value any) string {
		if value == nil {
			return ""
		}
		return fmt.Sprint(value)
	}
	return policy.Policy{CPUs: text(c.Boost.CPUs), Memory: text(c.Boost.Memory), Disk: text(c.Boost.Disk), Pids: text(c.Boost.Pids)}.Limits(defaults)
}
