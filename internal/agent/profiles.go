// Package agent knows the coding agents that people run: which keys and hosts
// each needs, and which of the user's settings should follow it inside.
package agent

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hint"
)

// Provider is a company that serves models.
type Provider struct {
	Name string
	// Keys are the variables that may hold its key.
	Keys []string
	// Hosts get the key, unless one of BaseURLs, which are variables, names another.
	Hosts, BaseURLs []string
}

// Providers are all that hutch knows: the preset @ai.
var Providers = []Provider{
	{"anthropic", []string{"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_OAUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"},
		[]string{"api.anthropic.com"}, []string{"ANTHROPIC_BASE_URL"}},
	{"openai", []string{"OPENAI_API_KEY", "CODEX_API_KEY"}, []string{"api.openai.com"}, []string{"OPENAI_BASE_URL"}},
	{"google", []string{"GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"},
		[]string{"generativelanguage.googleapis.com"}, []string{"GOOGLE_GEMINI_BASE_URL"}},
	{"openrouter", []string{"OPENROUTER_API_KEY"}, []string{"openrouter.ai"}, nil},
	{"xai", []string{"XAI_API_KEY"}, []string{"api.x.ai"}, nil},
	{"groq", []string{"GROQ_API_KEY"}, []string{"api.groq.com"}, nil},
	{"mistral", []string{"MISTRAL_API_KEY"}, []string{"api.mistral.ai"}, nil},
	{"deepseek", []string{"DEEPSEEK_API_KEY"}, []string{"api.deepseek.com"}, nil},
	{"cerebras", []string{"CEREBRAS_API_KEY"}, []string{"api.cerebras.ai"}, nil},
	{"opencode", []string{"OPENCODE_API_KEY"}, []string{"opencode.ai"}, nil},
}

// Profile is what one agent needs.
type Profile struct {
	Name string
	// Package is what npm installs it from.
	Package string
	// Provider is the agent's own. An agent without one gets each provider whose key is set.
	Provider string
	// Hosts are needed beside the provider's, chiefly to sign in.
	Hosts []string
	// Telemetry are the hosts that it reports its use to, and works without.
	Telemetry []string
	// Env is set inside, and Pass names the host's variables that go there too.
	Env, Pass []string
	Settings  []Folder
}

// Folder is a place with settings that are copied into the private home.
type Folder struct {
	// Path is relative to the home. On the host, Variable may name another place.
	Path, Variable string
	Entries        []string
}

var sharedSkills = Folder{Path: ".agents", Entries: []string{"skills"}}

var profiles = []Profile{
	{
		Name: "pi", Package: "@earendil-works/pi-coding-agent",
		Env:  []string{"PI_SKIP_VERSION_CHECK=1"},
		Pass: []string{"PI_OFFLINE"},
		Settings: []Folder{sharedSkills, {".pi/agent", "PI_CODING_AGENT_DIR", []string{
			"settings.json", "models.json", "mcp.json", "keybindings.json", "SYSTEM.md", "APPEND_SYSTEM.md",
			"AGENTS.md", "CLAUDE.md", "extensions", "skills", "prompts", "themes",
		}}},
	},
	{
		Name: "claude", Package: "@anthropic-ai/claude-code", Provider: "anthropic",
		Hosts: []string{"platform.claude.com", "claude.ai"},
		// IS_SANDBOX lets it skip its own prompts even as root. Its files are read-only, so it cannot update.
		Env:  []string{"IS_SANDBOX=1", "DISABLE_AUTOUPDATER=1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1"},
		Pass: []string{"ANTHROPIC_MODEL"},
		Settings: []Folder{
			{".claude", "CLAUDE_CONFIG_DIR", []string{
				"settings.json", "keybindings.json", "CLAUDE.md", "rules", "skills", "commands", "agents", "output-styles", "hooks",
			}},
			{".", "CLAUDE_CONFIG_DIR", []string{claudeState}},
		},
	},
	{
		Name: "codex", Package: "@openai/codex", Provider: "openai",
		Hosts: []string{"auth.openai.com", "chatgpt.com"}, Telemetry: []string{"ab.chatgpt.com"},
		Settings: []Folder{sharedSkills, {".codex", "CODEX_HOME", []string{"config.toml", "AGENTS.md", "prompts", "skills", "rules"}}},
	},
	{
		Name: "gemini", Package: "@google/gemini-cli", Provider: "google",
		Hosts: []string{"cloudcode-pa.googleapis.com", "oauth2.googleapis.com"}, Telemetry: []string{"play.googleapis.com"},
		Pass:     []string{"GEMINI_MODEL", "GEMINI_CLI_TRUST_WORKSPACE"},
		Settings: []Folder{sharedSkills, {".gemini", "", []string{"settings.json", "GEMINI.md", "commands", "skills"}}},
	},
	{
		Name: "opencode", Package: "opencode-ai",
		Hosts: []string{"opencode.ai", "models.opencode.ai"},
		Env:   []string{"OPENCODE_DISABLE_AUTOUPDATE=1"},
		Settings: []Folder{sharedSkills, {".config/opencode", "OPENCODE_CONFIG_DIR", []string{
			"opencode.json", "opencode.jsonc", "tui.json", "AGENTS.md",
			"agent", "agents", "command", "commands", "skill", "skills", "themes",
		}}},
	},
}

// Names lists the profiles.
func Names() []string {
	var names []string
	for _, profile := range profiles {
		names = append(names, profile.Name)
	}
	return names
}

// Choose returns the named profile or, without a name, the command's. It is
// nil for "none", and for a command that is no known agent.
func Choose(name, command string) (*Profile, error) {
	wanted := name
	if name == "" {
		wanted = filepath.Base(command)
	}
	if i := slices.Index(Names(), wanted); i >= 0 {
		return &profiles[i], nil
	}
	if name == "" || name == "none" {
		return nil, nil
	}
	return nil, hint.Wrap(fmt.Errorf("unknown agent %q", name), "--agent takes "+strings.Join(Names(), ", ")+" or none")
}

// Providers returns those that the agent will call, given the host's variables.
func (p *Profile) Providers(getenv func(string) string) []Provider {
	return slices.DeleteFunc(slices.Clone(Providers), func(provider Provider) bool {
		if p.Provider != "" {
			return provider.Name != p.Provider
		}
		return !slices.ContainsFunc(provider.Keys, func(key string) bool { return getenv(key) != "" })
	})
}

// UsualKey names the variable of its own provider's key, or is "NAME" if it has none.
func (p *Profile) UsualKey() string {
	for _, provider := range Providers {
		if provider.Name == p.Provider {
			return provider.Keys[0]
		}
	}
	return "NAME"
}
