package policy

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/hint"
)

// Policy is what the user asked for, still as text. Package hutch documents
// each field, and converts its own Policy to this one. Each is stored under the name of its flag.
type Policy struct {
	File         string        `json:"policy,omitempty"`
	Isolation    string        `json:"isolation,omitempty"`
	Backend      string        `json:"backend,omitempty"`
	Runtime      string        `json:"runtime,omitempty"`
	User         string        `json:"user,omitempty"`
	Account      string        `json:"account,omitempty"`
	Dir          string        `json:"project,omitempty"`
	Workspace    string        `json:"workspace,omitempty"`
	CopyLimit    string        `json:"copy-limit,omitempty"`
	Checkpoint   bool          `json:"checkpoint,omitempty"`
	ReadOnly     []string      `json:"ro,omitempty"`
	ReadWrite    []string      `json:"rw,omitempty"`
	Hide         []string      `json:"hide,omitempty"`
	Env          []string      `json:"env,omitempty"`
	EnvFiles     []string      `json:"env-file,omitempty"`
	Agent        string        `json:"agent,omitempty"`
	Net          string        `json:"net,omitempty"`
	Allow        []string      `json:"allow,omitempty"`
	Deny         []string      `json:"deny,omitempty"`
	NoPresets    bool          `json:"no-presets,omitempty"`
	Routes       []string      `json:"route,omitempty"`
	CAs          []string      `json:"ca,omitempty"`
	Secrets      []string      `json:"secret,omitempty"`
	Reveal       []string      `json:"reveal,omitempty"`
	NoSecrets    bool          `json:"no-secrets,omitempty"`
	Login        string        `json:"login,omitempty"`
	Push         []string      `json:"push,omitempty"`
	GitHub       string        `json:"github,omitempty"`
	Inspect      bool          `json:"inspect,omitempty"`
	Trace        bool          `json:"trace,omitempty"`
	Publish      []string      `json:"publish,omitempty"`
	Services     []string      `json:"service,omitempty"`
	CPUs         string        `json:"cpus,omitempty"`
	Memory       string        `json:"memory,omitempty"`
	Disk         string        `json:"disk,omitempty"`
	Pids         string        `json:"pids,omitempty"`
	CPUTime      string        `json:"cpu-time,omitempty"`
	AddressSpace string        `json:"address-space,omitempty"`
	OpenFiles    string        `json:"open-files,omitempty"`
	FileSize     string        `json:"file-size,omitempty"`
	Timeout      time.Duration `json:"timeout,omitempty"`
	Idle         time.Duration `json:"idle,omitempty"`
	StopAfter    time.Duration `json:"stop-after,omitempty"`
}

// WorkspaceMode says how the project appears inside.
type WorkspaceMode string

// The values of --workspace.
const (
	Live     WorkspaceMode = "live"
	Copy     WorkspaceMode = "copy"
	ReadOnly WorkspaceMode = "readonly"
	Private  WorkspaceMode = "private"
)

// ParseWorkspaceMode reads --workspace. The empty string is the default, Live.
func ParseWorkspaceMode(text string) (WorkspaceMode, error) {
	switch mode := WorkspaceMode(text); mode {
	case "":
		return Live, nil
	case Live, Copy, ReadOnly, Private:
		return mode, nil
	}
	return "", hint.Wrap(fmt.Errorf("unknown workspace mode %q", text), "--workspace takes live, copy, readonly or private")
}

// ParseSecret reads NAME or NAME@HOST,...
func ParseSecret(text string) (name string, hosts []Pattern, err error) {
	const form = "export the value, then pass its name and host, like --secret API_TOKEN@api.example.com"
	// The text is never quoted back: a slip would put the value itself there.
	name, list, bound := strings.Cut(text, "@")
	if !ValidEnvName(name) {
		return "", nil, hint.Wrap(errors.New("--secret takes the name of a variable, never its value"), form)
	}
	if !bound {
		return name, nil, nil
	}
	for item := range strings.SplitSeq(list, ",") {
		host, err := ParsePattern(strings.TrimSpace(item))
		if err == nil {
			err = host.CheckOneOwner()
		}
		if err != nil {
			return "", nil, fmt.Errorf("--secret %s: %w", name, err)
		}
		hosts = append(hosts, host)
	}
	return name, hosts, nil
}

// ValidEnvName reports whether a shell would accept name as a variable.
func ValidEnvName(name string) bool {
	const allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789"
	return name != "" && len(name) <= 256 && (name[0] < '0' || name[0] > '9') && strings.Trim(name, allowed) == ""
}
