package config

import (
	"maps"
	"slices"
	"time"

	"github.com/hutch/hutch/internal/policy"
)

type object = map[string]any

// kind is what a key takes.
type kind object

func (k kind) about(description string) object {
	key := maps.Clone(k)
	key["description"] = description
	return key
}

func between(least, most int) kind { return kind{"type": "integer", "minimum": least, "maximum": most} }

func table(keys object) object {
	return object{"type": "object", "additionalProperties": false, "properties": keys}
}

// Schema returns the JSON schema of hutch.toml, or with forUser of config.toml. describe gives a flag's help.
func Schema(forUser bool, describe func(flag string) string) map[string]any {
	text, texts := kind{"type": "string"}, kind{"type": "array", "items": object{"type": "string"}}
	scalar, span := kind{"type": []string{"string", "number"}}, kind{"type": "string", "pattern": `^(never|off|0|([0-9.]+(ns|us|ms|s|m|h))+)$`}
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
	properties[servicesTable] = object{"type": "object", "description": "services to run beside it, by name", "additionalProperties": table(object{
		"image":    text.about("what it runs on (default: its owner's system)"),
		"command":  texts.about("what follows the image's entry point"),
		"port":     between(1, 65535).about("the port that it listens on, and is reached at"),
		"env":      texts.about("its variables, as NAME=VALUE"),
		"user":     text.about("its account"),
		"ready":    texts.about("a command that succeeds once it is healthy (default: its port accepts a connection)"),
		"wait":     span.about("how long that may take (default 1m)"),
		"url":      text.about("what its owner gets as NAME_URL, with {host} and {port}"),
		"variable": text.about("another name for that variable"),
	})}
	schema := table(properties)
	if schema["$schema"], schema["title"] = "http://json-schema.org/draft-07/schema#", ProjectFile; forUser {
		schema["title"] = "config.toml"
		maps.Copy(properties, userTables(text, texts, scalar, span))
	}
	return schema
}

func userTables(text, texts, scalar, span kind) object {
	count, percent, boolean := between(1, 10_000), kind{"type": "number", "minimum": 0, "maximum": 100}, kind{"type": "boolean"}
	return object{
		"admission": table(object{
			"awake":    count.about("lasting sandboxes awake at once"),
			"building": count.about("sandboxes being created or forked at once"),
			"wait":     span.about("how long one queues before it fails"),
		}),
		"boost": table(object{
			"cpus":   scalar.about("the cores of a boost"),
			"memory": scalar.about("the memory of a boost"),
			"disk":   scalar.about("the disk of a boost"),
			"pids":   scalar.about("the processes and threads of a boost"),
		}),
		"pressure": table(object{
			"warning":   percent.about("the percentage of memory in use at which keepers give their spare memory back"),
			"critical":  percent.about("the percentage at which starts wait, and sleeping sandboxes stop"),
			"emergency": percent.about("the percentage at which idle sandboxes stop too"),
		}),
		"images": table(object{
			"default":    text.about("where the image named default is pulled from"),
			"build-args": texts.about("arguments for building it otherwise, as NAME=VALUE"),
		}),
		"vm": table(object{
			"kernel":      text.about("the absolute path of the machines' kernel"),
			"modules":     text.about("that of its modules, if they are not beside it"),
			"accelerator": kind{"type": "string", "enum": accelerators}.about("whether a machine may, or must, be emulated"),
			"files":       kind{"type": "string", "enum": fileCarriers}.about("what carries the host's files"),
			"template":    boolean.about("start machines from a saved one"),
			"patience":    span.about("how long a machine may take to answer"),
		}),
		"kubernetes": table(object{
			"guest-image":   text.about("an image with this build of hutch on its PATH"),
			"namespace":     text.about("where new sandboxes are made"),
			"storage-class": text.about("the class of their volumes"),
			"runtime-class": text.about("the RuntimeClass of their pods"),
			"pull-secret":   text.about("the secret for pulling images"),
			"warm":          between(0, 1000).about("the size of the warm pool"),
			"reserve":       between(1, 100).about("the percentage of its CPU and memory limits that a pod requests"),
			"queue":         span.about("how long a pod may be unschedulable"),
			"patience":      span.about("how long a whole start may take"),
		}),
		"plans": table(object{
			"delegations": between(1, 100).about("sub-tasks of one task, or tasks of one call of delegate"),
			"running":     between(1, 256).about("tasks of each kind at once"),
			"depth":       between(1, 4).about("levels of sub-tasks"),
			"tasks":       between(1, 100_000).about("tasks in all"),
			"step":        span.about("the limit for each command"),
			"wall":        span.about("the limit for a whole plan"),
		}),
		"terminal": table(object{"title": boolean.about("show a run's pulse in the terminal's title")}),
	}
}
