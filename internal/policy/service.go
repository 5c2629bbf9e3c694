package policy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/hint"
)

// MaxServices bounds those of one sandbox.
const MaxServices = 16

// Service is a server that runs beside a sandbox. docs/images.md describes the keys.
type Service struct {
	Name     string   `json:"-"`
	Image    string   `json:"image,omitempty"`
	Command  []string `json:"command,omitempty"`
	Port     uint16   `json:"port,omitempty"`
	Env      []string `json:"env,omitempty"`
	User     string   `json:"user,omitempty"`
	Ready    []string `json:"ready,omitempty"`
	Wait     string   `json:"wait,omitempty"`
	URL      string   `json:"url,omitempty"`
	Variable string   `json:"variable,omitempty"`
}

// KnownServices need no definition.
var KnownServices = []string{"postgres", "redis"}

const serviceKeys = "image, command, port, env, user, ready, wait, url and variable"

// ParseService reads NAME, or NAME= and a JSON object.
func ParseService(text string) (s Service, err error) {
	name, definition, defined := strings.Cut(text, "=")
	if s.Name = name; !validLabel(name) || name != strings.ToLower(name) || name[0] < 'a' || name == string(Localhost) || name == "hutch" {
		return s, hint.Wrap(fmt.Errorf("%.40q cannot name a service", name), "it is a host's name inside: start with a letter, and use a-z, 0-9 and -")
	}
	if defined {
		decoder := json.NewDecoder(strings.NewReader(definition))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&s); err != nil {
			if wrong, is := errors.AsType[*json.UnmarshalTypeError](err); is {
				err = fmt.Errorf("%s cannot be that %s", wrong.Field, wrong.Value)
			}
			return s, hint.Wrap(fmt.Errorf("the service %s: %s", name, strings.NewReplacer("json: ", "", "unknown field", "there is no key").Replace(err.Error())),
				"its keys are "+serviceKeys+`; command, env and ready are lists, like ["redis-server", "--save", ""]`)
		}
	}
	if _, err := s.Patience(); err != nil {
		return s, err
	}
	switch {
	case s.Image == "" && len(s.Command) == 0 && !slices.Contains(KnownServices, name):
		return s, hint.Wrap(fmt.Errorf("there is no service %q", name), "hutch knows postgres and redis; give another an image or a command, under [services."+name+"] in hutch.toml, and run `hutch trust`")
	case s.Image == "" && s.Port == 0 && !slices.Contains(KnownServices, name):
		return s, hint.Wrap(fmt.Errorf("the service %s has no port", name), "add the one that it listens on, like port = 8080")
	case s.Variable != "" && !ValidEnvName(s.Variable):
		return s, hint.Wrap(fmt.Errorf("the service %s: %.40q is no variable's name", name, s.Variable), `write it like variable = "SEARCH_URL"`)
	case slices.ContainsFunc(s.Env, func(entry string) bool { return !strings.Contains(entry, "=") }):
		return s, hint.Wrap(fmt.Errorf("the service %s: a variable has no value", name), `write it like env = ["NAME=VALUE"]`)
	}
	return s, nil
}

// Patience is how long it may take to become healthy.
func (s Service) Patience() (time.Duration, error) {
	span, err := time.ParseDuration(cmp.Or(s.Wait, "1m"))
	if err != nil || span <= 0 {
		return 0, hint.Wrap(fmt.Errorf("the service %s cannot wait %.40q", s.Name, s.Wait), `write it like wait = "90s"`)
	}
	return span, nil
}

// ParseServices lets a later definition replace an earlier one. A bare name replaces none.
func ParseServices(texts []string) (services []Service, err error) {
	defined := map[string]string{}
	for _, text := range texts {
		if name, _, defines := strings.Cut(text, "="); defines || defined[name] == "" {
			defined[name] = text
		}
	}
	if len(defined) > MaxServices {
		return nil, hint.Wrap(fmt.Errorf("there are over %d services", MaxServices), "drop some")
	}
	for _, name := range slices.Sorted(maps.Keys(defined)) {
		s, err := ParseService(defined[name])
		if services = append(services, s); err != nil {
			return nil, err
		}
	}
	return services, nil
}
