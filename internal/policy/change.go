package policy

import (
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hutch/hutch/internal/hint"
)

// flags yields each field of p under the name of its flag.
func (p *Policy) flags() iter.Seq2[string, reflect.Value] {
	return func(yield func(string, reflect.Value) bool) {
		for field, value := range reflect.ValueOf(p).Elem().Fields() {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); !yield(name, value) {
				return
			}
		}
	}
}

// Changed returns p with the flags in reset back at their defaults, and then with what change sets. Lists add up.
func (p Policy) Changed(change Policy, reset []string) (Policy, error) {
	fields := maps.Collect(p.flags())
	for _, flag := range reset {
		field, known := fields[strings.TrimLeft(flag, "-")]
		if !known {
			return p, hint.Wrap(fmt.Errorf("--reset: there is no flag %.40q", flag), "it takes "+strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
		field.SetZero()
	}
	for flag, value := range change.flags() {
		if more, isList := value.Interface().([]string); isList {
			sorted := slices.Sorted(slices.Values(more))
			kept := slices.DeleteFunc(slices.Clone(fields[flag].Interface().([]string)), func(old string) bool {
				_, again := slices.BinarySearch(sorted, old)
				return again
			})
			fields[flag].Set(reflect.ValueOf(append(kept, more...)))
		} else if !value.IsZero() {
			fields[flag].Set(value)
		}
	}
	return p, nil
}

// Differences names the flags whose values differ.
func (p Policy) Differences(other Policy) []string {
	var names []string
	theirs := maps.Collect(other.flags())
	for flag, value := range p.flags() {
		if bothEmpty := value.Kind() == reflect.Slice && value.Len()+theirs[flag].Len() == 0; !bothEmpty && !reflect.DeepEqual(value.Interface(), theirs[flag].Interface()) {
			names = append(names, flag)
		}
	}
	return names
}

// CheckStorable refuses text that JSON would mangle.
func (p Policy) CheckStorable() error {
	for flag, value := range p.flags() {
		if !utf8.ValidString(fmt.Sprint(value)) {
			return hint.Wrap(fmt.Errorf("--%s is not UTF-8, so a lasting sandbox cannot keep it", flag), "rename it, or use `hutch run`")
		}
	}
	return nil
}

// YieldTo clears what an isolation that is laid over p would tighten.
func (p Policy) YieldTo(isolation string) Policy {
	if isolation == "strict" && p.Net != string(NetOff) {
		p.Net = ""
	}
	if isolation != "" && isolation != "basic" && p.Workspace == string(Live) {
		p.Workspace = ""
	}
	return p
}
