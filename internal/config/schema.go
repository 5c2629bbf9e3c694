package config

import (
	"slices"
	"time"

	"github.com/hutch/hutch/internal/policy"
)

type object = map[string]any

// Schema returns the JSON schema of hutch.toml, or with forUser of config.toml. describe gives a flag's help.
func Schema(forUser bool, describe func(flag string) string) map[string]any {
	scalar, span := object{"type": []string{"string", "number"}}, object{"type": "string", "pattern": `^(never|off|0|([0-9.]+(ns|us|ms|s|m|h))+)$`}
	properties := object{
		"version": object{"const": version, "description": "the version of this format"},
		"copy":    object{"type": "boolean", "description": describe("copy")},
	}
	for _, key := range policy.Keys() {
		property := object{"description": describe(key.Name), "type": scalar["type"]}
		switch key.Zero.(type) {
		case bool:
			property["type"] = "boolean"
		case []string:
			property["type"], property["items"] = []string{"array", "string", "number"}, scalar
		case time.Duration:
			property["type"], property["pattern"] = "string", span["pattern"]
		}
		if choices := policy.Choices[key.Name]; choices != nil {
			property["type"], property["enum"] = "string", choices
		}
		if slices.Contains(fileKeys(), key.Name) {
			properties[key.Name] = property
		}
	}
	table := func(fields object) object {
		return object{"type": "object", "additionalProperties": false, "properties": fields}
	}
	text := object{"type": "string"}
	texts := object{"type": "array", "items": text}
	properties[servicesTable] = object{"type": "object", "description": "services to run beside it, by name", "additionalProperties": table(object{
		"image": text, "command": texts, "port": object{"type": "integer", "minimum": 1, "maximum": 65535},
		"env": texts, "user": text, "ready": texts, "wait": span, "url": text, "variable": text,
	})}
	schema := table(properties)
	if schema["$schema"], schema["title"] = "http://json-schema.org/draft-07/schema#", ProjectFile; forUser {
		count, percent := object{"type": "integer", "minimum": 1, "maximum": 10_000}, object{"type": "number", "minimum": 0, "maximum": 100}
		schema["title"] = "config.toml"
		properties["admission"] = table(object{"awake": count, "building": count, "wait": span})
		properties["boost"] = table(object{"cpus": scalar, "memory": scalar, "disk": scalar, "pids": scalar})
		properties["pressure"] = table(object{"warning": percent, "critical": percent, "emergency": percent})
		properties["images"] = table(object{"default": text, "build-args": texts})
		choice := func(of ...string) object { return object{"type": "string", "enum": of} }
		properties["vm"] = table(object{
			"kernel": text, "modules": text, "accelerator": choice(accelerators...), "files": choice(fileCarriers...), "template": object{"type": "boolean"}, "patience": span,
		})
		properties["plans"] = table(object{"delegations": count, "running": count, "depth": count, "tasks": object{"type": "integer", "minimum": 1}, "step": span, "wall": span})
		properties["terminal"] = table(object{"title": object{"type": "boolean"}})
	}
	return schema
}
