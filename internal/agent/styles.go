package agent

// Style is a provider's API that a server's model gateway can answer in its place.
type Style struct {
	Name string
	// Provider is one of Providers. The gateway answers for its first host.
	Provider Provider
	// Variables get the virtual key. Between them the known agents need all, and some complain of more.
	Variables []string
}

// Styles returns all that the gateway knows.
func Styles() []Style {
	return []Style{
		{"anthropic", Providers[0], []string{"ANTHROPIC_API_KEY"}},
		{"openai", Providers[1], []string{"OPENAI_API_KEY", "CODEX_API_KEY"}},
		{"gemini", Providers[2], []string{"GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"}},
	}
}

// Host is where agents call it.
func (s Style) Host() string { return s.Provider.Hosts[0] }
