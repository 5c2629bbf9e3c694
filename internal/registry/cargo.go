package registry

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// cargoConfig is the part of Cargo's settings that says where crates come from.
// It is read from the files, since `cargo config` needs a nightly Cargo.
type cargoConfig struct {
	Source     map[string]cargoSource `toml:"source,omitempty"`
	Registries map[string]cargoSource `toml:"registries,omitempty"`
}

type cargoSource struct {
	ReplaceWith string `toml:"replace-with,omitempty"`
	Registry    string `toml:"registry,omitempty"`
	Index       string `toml:"index,omitempty"`
	Token       string `toml:"token,omitempty"`
	Provider    any    `toml:"credential-provider,omitempty"`
}

func (l *learner) readCargo(name string) cargoConfig {
	var config cargoConfig
	path := filepath.Join(l.place("CARGO_HOME", ".cargo"), name)
	if text := cmp.Or(l.read(path+".toml"), l.read(path)); text != "" && toml.Unmarshal([]byte(text), &config) != nil {
		return cargoConfig{}
	}
	return config
}

func (l *learner) cargo() {
	config := l.readCargo("config")
	if config.Source["crates-io"].ReplaceWith == "" {
		l.allowPublic("index.crates.io", "static.crates.io")
	}
	if len(config.Source)+len(config.Registries) == 0 {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(config.Source)) {
		source := cargoSource{ReplaceWith: config.Source[name].ReplaceWith, Registry: withoutCredentials(config.Source[name].Registry)}
		config.Source[name] = source
		l.allow(source.Registry)
	}
	credentials := l.readCargo("credentials")
	for _, name := range slices.Sorted(maps.Keys(config.Registries)) {
		own := config.Registries[name]
		registry := cargoSource{Index: withoutCredentials(own.Index)}
		l.allow(registry.Index)
		variable := "CARGO_REGISTRIES_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_")) + "_TOKEN"
		token := cmp.Or(os.Getenv(variable), credentials.Registries[name].Token, own.Token)
		if registry.Token = l.standIn("cargo", registry.Index, token); registry.Token != "" {
			registry.Provider = "cargo:token"
		}
		config.Registries[name] = registry
	}
	if text, err := toml.Marshal(config); err == nil {
		l.Files[".cargo/config.toml"] = text
	}
}
