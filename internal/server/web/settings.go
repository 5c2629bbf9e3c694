package web

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/pressure"
	"github.com/hutch/hutch/internal/server/hub"
)

// The keys of config.toml that the dashboard changes.
var (
	resourceKeys = []string{"cpus", "memory", "disk", "pids"}
	listKeys     = []string{"allow", "service"}
)

const maxChange = 8 << 10

type settings struct {
	File string `json:"file"`
	// Runtime is the backend that a new sandbox gets, or "". Notice says why it is not the best.
	Runtime   string            `json:"runtime"`
	Notice    string            `json:"notice"`
	Resources map[string]string `json:"resources"`
	Defaults  policy.Limits     `json:"defaults"`
	Allow     []string          `json:"allow"`
	// Services are those that start, of the Known. Defined have a table, of which only the name is told.
	Services []string `json:"services"`
	Known    []string `json:"known"`
	Defined  []string `json:"defined"`
}

// change names only what differs, so that it cannot undo an edit that was made meanwhile. An empty value in Set removes the key.
type change struct {
	Set    map[string]string `json:"set"`
	Add    map[string]string `json:"add"`
	Remove map[string]string `json:"remove"`
}

func (d *web) mountSettings() {
	for pattern, do := range map[string]func(*http.Request) error{"GET": func(*http.Request) error { return nil }, "PATCH": d.changeSettings} {
		d.Handle(hub.Route{Pattern: pattern + " /dashboard/settings", Authenticate: d.ByKeyOrSession, MaxBody: maxChange,
			Handler: answer(func(_ http.ResponseWriter, r *http.Request) (any, error) {
				if err := d.Rules().CheckOperator(r.Context(), "see or change its settings"); err != nil {
					return nil, err
				}
				if err := do(r); err != nil {
					return nil, err
				}
				return d.settings()
			})})
	}
}

func (d *web) settings() (settings, error) {
	file := d.Host.ConfigFile()
	loaded, err := config.Load(file)
	if err != nil {
		return settings{}, err
	}
	p := loaded.Layer.Policy
	s := settings{
		File: file, Resources: map[string]string{}, Allow: append([]string{}, p.Allow...), Services: []string{}, Known: policy.KnownServices, Defined: []string{},
		Defaults: policy.DefaultLimits(runtime.NumCPU(), pressure.Total(), disk.Free(d.Host.Store.Dir)),
	}
	for _, key := range resourceKeys {
		s.Resources[key] = cmp.Or(p.Get(key)...)
	}
	for _, text := range p.Services {
		if name, _, defined := strings.Cut(text, "="); defined {
			s.Defined = append(s.Defined, name)
		} else {
			s.Services = append(s.Services, name)
		}
	}
	if s.Runtime, s.Notice, err = d.Host.Resolve(policy.Policy{Workspace: string(policy.Private)}); err != nil {
		s.Runtime, s.Notice = "", err.Error()
	}
	return s, nil
}

func (d *web) changeSettings(r *http.Request) error {
	var c change
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&c); err != nil {
		return hint.Wrap(fmt.Errorf("read the change: %w", err), `send JSON like {"set": {"cpus": "2"}, "add": {"allow": "docs.example.com"}}`)
	}
	if err := d.check(r.Context(), c); err != nil {
		return err
	}
	d.editing.Lock()
	defer d.editing.Unlock()
	file := d.Host.ConfigFile()
	loaded, err := config.Load(file)
	if err != nil {
		return err
	}
	edited, err := edit(string(loaded.Content), c)
	if err != nil {
		return hint.Wrap(fmt.Errorf("change %s: %w", file, err), "make this change in an editor")
	}
	if edited == string(loaded.Content) {
		return nil
	}
	if err := d.Team.Note(r.Context(), hub.CallerOf(r.Context()), "settings.change", file, fmt.Sprintf("set %v, add %v, remove %v", c.Set, c.Add, c.Remove)); err != nil {
		return err
	}
	return hint.Wrap(replace(file, edited), "make the file and its folder writable for hutchd")
}

// check plans a sandbox with the new values, since a bad one in the file would keep every sandbox from starting.
func (d *web) check(ctx context.Context, c change) error {
	for _, part := range []struct {
		values map[string]string
		keys   []string
	}{{c.Set, resourceKeys}, {c.Add, listKeys}, {c.Remove, listKeys}} {
		for key := range part.values {
			if !slices.Contains(part.keys, key) {
				return hint.Wrap(fmt.Errorf("%.40q cannot be changed that way", key), "edit config.toml for it")
			}
		}
	}
	if service, adds := c.Add["service"]; adds && !slices.Contains(policy.KnownServices, service) {
		return hint.Wrap(fmt.Errorf("there is no service %.40q", service), "define it under [services.NAME] in config.toml")
	}
	fresh := map[string]string{}
	maps.Copy(fresh, c.Set)
	maps.DeleteFunc(fresh, func(_, value string) bool { return value == "" })
	if maps.Copy(fresh, c.Add); len(fresh) == 0 {
		return nil
	}
	trial := policy.Policy{Workspace: string(policy.Private)}
	var err error
	for key, value := range fresh {
		err = cmp.Or(err, trial.Set(key, value))
	}
	if err == nil {
		_, err = d.Client.Explain(ctx, hutch.Policy(trial), "true")
	}
	return hint.Wrap(err, "nothing was saved")
}

// replace keeps the file's mode, and a link to it, as from a repository of dotfiles.
func replace(file, content string) error {
	target, err := filepath.EvalSymlinks(file)
	if errors.Is(err, os.ErrNotExist) {
		target, err = file, os.MkdirAll(filepath.Dir(file), 0o700)
	}
	if err != nil {
		return err
	}
	before, missing := os.Stat(target)
	if missing == nil && before.Mode()&0o200 == 0 {
		return fmt.Errorf("%s is read-only", target)
	}
	if err := hostpath.WriteDurably(target, []byte(content)); err != nil || missing != nil {
		return err
	}
	return os.Chmod(target, before.Mode().Perm())
}
