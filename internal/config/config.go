// Package config reads the user's config.toml.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
)

const maxFile = 1 << 20

// Config is the file, with defaults for what it leaves out. docs/life.md describes the keys.
type Config struct {
	Version   int
	Admission struct {
		Awake, Building int
		Wait            Duration
	}
	// Boost holds text like the flags', or bare numbers.
	Boost struct{ CPUs, Memory, Disk, Pids any }
	// Memory holds the percentages of use at which each level of pressure begins.
	Memory   struct{ Warning, Critical, Emergency float64 }
	Terminal struct{ Title bool }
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

var keys = strings.Fields(`version admission admission.awake admission.building admission.wait boost boost.cpus boost.memory boost.disk
	boost.pids memory memory.warning memory.critical memory.emergency terminal terminal.title`)

// Path returns where the file is, or would be.
func Path(home, stateDir string) string {
	beside := filepath.Join(stateDir, "config.toml")
	if _, err := os.Stat(beside); err == nil {
		return beside
	}
	dir := os.Getenv("XDG_CONFIG_HOME")
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(home, ".config")
	}
	return filepath.Join(dir, "hutch", "config.toml")
}

// Defaults is what holds without a file.
func Defaults() (c Config) {
	c.Admission.Awake, c.Admission.Building, c.Admission.Wait = 4, 3, Duration{2 * time.Minute}
	c.Memory.Warning, c.Memory.Critical, c.Memory.Emergency = 80, 90, 95
	c.Version, c.Terminal.Title = 1, true
	return c
}

// Load reads the file at path, which need not exist.
func Load(path string) (Config, error) {
	c := Defaults()
	data, err := hostpath.ReadFile(path, maxFile)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	if err == nil {
		err = c.parse(data)
	}
	if err != nil {
		return Defaults(), hint.Wrap(fmt.Errorf("%s: %w", path, err), "correct the file, or move it away to use the defaults")
	}
	return c, nil
}

func (c *Config) parse(data []byte) error {
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return errors.New("it is not UTF-8 text")
	}
	err := toml.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, []byte("\ufeff")))).DisallowUnknownFields().Decode(c)
	if c.Version > 1 {
		return hint.Wrap(fmt.Errorf("it is for a newer hutch (version %d)", c.Version), "upgrade hutch")
	}
	if unknown, is := errors.AsType[*toml.StrictMissingError](err); is {
		line, _ := unknown.Errors[0].Position()
		key := strings.Join(unknown.Errors[0].Key(), ".")
		if err = fmt.Errorf("line %d: there is no key %.80q", line, key); hint.Nearest(key, keys) != "" {
			return hint.Wrap(err, "did you mean "+hint.Nearest(key, keys)+"?")
		}
	} else if syntax, is := errors.AsType[*toml.DecodeError](err); is {
		line, _ := syntax.Position()
		cause := strings.TrimPrefix(err.Error(), "toml: ")
		if kind, _, found := strings.Cut(strings.TrimPrefix(cause, "cannot decode TOML "), " into "); found {
			cause = "that key takes no " + kind
		}
		err = fmt.Errorf("line %d: %s", line, cause)
	}
	if err != nil {
		return err
	}
	if min(c.Admission.Awake, c.Admission.Building) < 1 || max(c.Admission.Awake, c.Admission.Building) > 10_000 {
		return errors.New("admission.awake and admission.building must be from 1 to 10000")
	}
	if m := c.Memory; !slices.IsSorted([]float64{0, m.Warning, m.Critical, m.Emergency, 100}) {
		return errors.New("memory.warning, memory.critical and memory.emergency must be rising percentages")
	}
	if _, err := c.Ceiling(policy.Limits{}); err != nil {
		return fmt.Errorf("boost: %w", err)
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
