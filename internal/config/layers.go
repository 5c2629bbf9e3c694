package config

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/policy"
)

// Setting is one value of a policy, and where it came from. Package hutch documents the fields.
type Setting struct {
	Key   string `json:"key"`
	Value string `json:"value"`
	From  string `json:"from"`
}

// Settings lists a layer's, with an entry for each item of a list.
func (l Layer) Settings() (settings []Setting) {
	for _, key := range policy.Keys() {
		from := l.Name
		if line := l.lines[key.Name]; line != 0 {
			from = fmt.Sprintf("%s:%d", l.Name, line)
		}
		for _, value := range l.Policy.Get(key.Name) {
			settings = append(settings, Setting{key.Name, value, from})
		}
	}
	return settings
}

// Without returns those of settings that others lack, wherever they come from.
func Without(settings, others []Setting) []Setting {
	has := map[[2]string]bool{}
	for _, s := range others {
		has[[2]string{s.Key, s.Value}] = true
	}
	return slices.DeleteFunc(slices.Clone(settings), func(s Setting) bool { return has[[2]string{s.Key, s.Value}] })
}

// Merge lays each layer over those before it. Lists add up.
func Merge(layers []Layer) policy.Policy {
	var merged policy.Policy
	for _, l := range withIsolation(layers) {
		// Most starts have one layer at most, and going through the fields takes a while.
		if reflect.ValueOf(&merged).Elem().IsZero() {
			merged = l.Policy
		} else if !reflect.ValueOf(&l.Policy).Elem().IsZero() {
			merged, _ = merged.Changed(l.Policy, nil)
		}
	}
	if merged.NoSecrets {
		merged.Secrets, merged.Reveal, merged.Push, merged.GitHub, merged.Login, merged.Agent = nil, nil, nil, "", "", "none"
	}
	return merged
}

// Sources says where each setting of Merge came from. It gives no variable's value.
func Sources(layers []Layer) (settings []Setting) {
	layers = withIsolation(layers)
	for _, key := range policy.Keys() {
		var own []Setting
		_, isList := key.Zero.([]string)
		for _, l := range layers {
			l.Policy = l.Policy.Only(key.Name)
			if more := l.Settings(); isList {
				own = append(own, more...)
			} else if len(more) > 0 {
				own = more
			}
		}
		settings = append(settings, own...)
	}
	for i, s := range settings {
		if s.Key == "env" {
			settings[i].Value, _, _ = strings.Cut(s.Value, "=")
		}
	}
	return settings
}

// withIsolation puts what an isolation stands for just under the layer that names it. It only ever tightens.
func withIsolation(layers []Layer) []Layer {
	var below policy.Policy
	at, implied := -1, Layer{}
	for i, l := range layers {
		if level := l.Policy.Isolation; level != "" {
			at, implied = i, Layer{Name: "isolation " + level}
			if level != "basic" && cmp.Or(below.Workspace, string(policy.Live)) == string(policy.Live) && !l.Policy.Checkpoint {
				implied.Policy.Workspace = string(policy.Copy)
			}
			if level == "strict" && below.Net != string(policy.NetOff) {
				implied.Policy.Net = string(policy.NetAsk)
			}
			implied.Policy.NoPresets = level == "max"
		}
		below.Workspace, below.Net = cmp.Or(l.Policy.Workspace, below.Workspace), cmp.Or(l.Policy.Net, below.Net)
	}
	if at < 0 {
		return layers
	}
	return slices.Insert(slices.Clone(layers), at, implied)
}

// Split parts a layer into what only takes away from base, and what gives anything.
func (l Layer) Split(base policy.Policy, defaults policy.Limits) (restrictions, grants Layer) {
	var tighter, wider []string
	for _, key := range policy.Keys() {
		if len(l.Policy.Get(key.Name)) == 0 || tightens(key.Name, l.Policy.Only(key.Name), base, defaults) {
			tighter = append(tighter, key.Name)
		} else {
			wider = append(wider, key.Name)
		}
	}
	return Layer{l.Name, l.Policy.Only(tighter...), l.lines}, Layer{l.Name, l.Policy.Only(wider...), l.lines}
}

// tightens is false of any key that it does not know.
func tightens(key string, one, base policy.Policy, defaults policy.Limits) bool {
	rank := func(value string) int {
		// Under ask nothing is allowed that the user does not allow.
		return slices.Index(policy.Choices[key], strings.Replace(value, string(policy.NetAsk), string(policy.NetList), 1))
	}
	shorter := func(span, than time.Duration) bool { return span > 0 && (than <= 0 || span <= than) }
	switch key {
	case "deny", "hide", "no-presets", "no-secrets", "inspect", "trace":
		return true
	case "isolation":
		return rank(one.Isolation) <= rank(cmp.Or(base.Isolation, "basic")) && (one.Isolation != "max" || base.Isolation != "strict")
	case "workspace":
		return rank(one.Workspace) <= rank(cmp.Or(base.Workspace, string(policy.Live)))
	case "net":
		return rank(one.Net) <= rank(cmp.Or(base.Net, string(policy.NetList)))
	case "login":
		return one.Login == "own"
	case "timeout":
		return shorter(one.Timeout, base.Timeout)
	case "cpus", "memory", "disk", "pids", "cpu-time", "address-space", "open-files", "file-size":
		usual, _ := base.Limits(defaults)
		own, _ := one.Limits(policy.Limits{})
		atMost := func(a, b int64) bool { return b == 0 || a <= b }
		return own.CPUs <= usual.CPUs && own.Memory <= usual.Memory && own.Disk <= usual.Disk && own.Pids <= usual.Pids && atMost(own.CPUSeconds, usual.CPUSeconds) &&
			atMost(own.AddressSpace, usual.AddressSpace) && atMost(own.OpenFiles, usual.OpenFiles) && atMost(own.FileSize, usual.FileSize)
	}
	return false
}
