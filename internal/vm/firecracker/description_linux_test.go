//go:build slow

package firecracker

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// description is as much of Swagger 2 as Firecracker's requests use.
type description struct {
	Paths map[string]map[string]struct {
		Parameters []struct {
			In, Name string
			Schema   schema
		}
		Responses map[string]any
	}
	Definitions map[string]schema
}

type schema struct {
	Ref              string `json:"$ref"`
	Type             string
	Required         []string
	Properties       map[string]schema
	Enum             []any
	Minimum, Maximum *float64
}

func (d description) checkRequest(line string) error {
	parts := strings.SplitN(line, " ", 3)
	var body object
	if err := json.Unmarshal([]byte(parts[2]), &body); err != nil {
		return err
	}
	for pattern, methods := range d.Paths {
		inPath := regexp.MustCompile("^" + regexp.MustCompile(`\{\w+\}`).ReplaceAllString(pattern, `(\w+)`) + "$").FindStringSubmatch(parts[1])
		operation := methods[strings.ToLower(parts[0])]
		if inPath == nil || operation.Responses["204"] == nil {
			continue
		}
		var faults []error
		for _, p := range operation.Parameters {
			if p.In == "body" {
				faults = append(faults, d.check("the body", p.Schema, body))
			} else if body[p.Name] != inPath[1] {
				faults = append(faults, fmt.Errorf("the path and the body differ in %s", p.Name))
			}
		}
		return errors.Join(faults...)
	}
	return errors.New("there is no such operation that answers 204")
}

// check refuses unknown fields too, as Firecracker does.
func (d description) check(name string, s schema, value any) error {
	if s.Ref != "" {
		s = d.Definitions[strings.TrimPrefix(s.Ref, "#/definitions/")]
	}
	var fits bool
	switch value := value.(type) {
	case string:
		fits = s.Type == "string" && (s.Enum == nil || slices.Contains(s.Enum, any(value)))
	case bool:
		fits = s.Type == "boolean"
	case float64:
		fits = s.Type == "integer" && value == math.Trunc(value) && (s.Minimum == nil || value >= *s.Minimum) && (s.Maximum == nil || value <= *s.Maximum)
	case object:
		fits = s.Type == "object" && !slices.ContainsFunc(s.Required, func(key string) bool { return value[key] == nil })
		for key, field := range value {
			if err := d.check(key, s.Properties[key], field); err != nil {
				return err
			}
		}
	}
	if !fits {
		return fmt.Errorf("%s cannot be %v", name, value)
	}
	return nil
}

func TestRequestsFitTheDescription(t *testing.T) {
	path := os.Getenv("HUTCH_FIRECRACKER_API")
	if path == "" {
		t.Skip("set HUTCH_FIRECRACKER_API to the firecracker_spec-*.yaml of one of Firecracker's releases")
	}
	python := testkit.Require(t, "python3", "install it, with PyYAML")
	text, err := exec.Command(python, "-c", "import json, sys, yaml; json.dump(yaml.safe_load(open(sys.argv[1])), sys.stdout)", path).CombinedOutput()
	if err != nil {
		t.Fatalf("read %s, which needs PyYAML: %s", path, text)
	}
	var d description
	testkit.Check(t, json.Unmarshal(text, &d))

	for _, wrong := range []string{
		`PUT /vm {"state":"Paused"}`, `PATCH /vm {"state":"Asleep"}`, `PATCH /vm {}`, `PATCH /vm {"state":"Paused","quickly":true}`,
		`PUT /vsock {"guest_cid":2,"uds_path":"v"}`, `PUT /vsock {"guest_cid":"3","uds_path":"v"}`, `PUT /drives/a {"drive_id":"b","is_root_device":false}`,
		`PUT /snapshot/load {"snapshot_path":"s","mem_backend":{"backend_type":"File"}}`,
	} {
		if d.checkRequest(wrong) == nil {
			t.Errorf("the check lets this pass: %s", wrong)
		}
	}
	behindEachWall(t, func(t *testing.T, s setup) {
		for _, request := range live(t, s) {
			if t.Log(request); d.checkRequest(request) != nil {
				t.Error(d.checkRequest(request))
			}
		}
	})
}
