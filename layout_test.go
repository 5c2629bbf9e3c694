package hutch_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// floors lists every package from the ground up. One may import only from the floors below its own.
var floors = [][]string{
	{"spawn"},
	{"fileinfo"},
	{"filelock", "hostpath"},
	{"cmd/hutch/internal/headstart", "hint", "relay", "capture", "crash", "cgroup", "procs", "pulse", "disk", "archive", "resume", "mount", "confine"},
	{"vm", "program", "policy", "link", "git", "pressure", "admit", "engine", "lang"},
	{"wire", "secret", "trust", "backend", "child", "config", "account"},
	{"govern", "winjob", "remote", "vm/line", "vm/tether"},
	{"vm/share", "vm/boot", "vm/disks", "vm/qemu", "vm/firecracker", "vm/ssh", "vm/msb", "vm/gondolin", "vm/inside"},
	{"gate", "guest", "store", "workspace", "toolchain", "registry", "agent", "console", "service", "backend/native", "backend/landlock", "backend/host", "backend/seatbelt", "backend/container", "backend/appcontainer", "backend/virtual", "backend/pod"},
	{"gitpair", "snapshot", "review", "vault", "job", "image", "backend/builtin"},
	{"work", "control", "push", "github", "login"},
	{"keeper"},
	{"kubernetes", "lasting", "verify", "starter"},
	{".", "plan"},
	{"code", "throwaway"},
	{"mcp"},
	{"server/database"},
	{"server/keyring", "server/audit"},
	{"server/team"},
	{"server/hub"},
	{"server/preview", "server/offboard", "server/models"},
	{"server/api", "server/e2b/envd", "server/web"},
	{"server/e2b", "server/signin"},
	{"cli", "server", "testkit"},
	{"backendtest", "manual"},
	{"cmd/hutch", "cmd/hutchd", "backendtest/probe", "api", "bench", "docs", "e2e", "e2e/fixtures", "packaging", "slow", "slow/soak"},
}

func floorOf(path string) (name string, floor int) {
	name = strings.TrimPrefix(strings.TrimPrefix(strings.TrimPrefix(path, testkit.Module), "/"), "internal/")
	if name == "" {
		name = "."
	}
	return name, slices.IndexFunc(floors, func(names []string) bool { return slices.Contains(names, name) })
}

func goList(t *testing.T, args ...string) []string {
	out, err := exec.Command("go", append([]string{"list"}, args...)...).Output()
	testkit.Check(t, err)
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func TestImportsRunDownward(t *testing.T) {
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		paths := strings.Fields(line)
		name, floor := floorOf(paths[0])
		if floor < 0 {
			t.Errorf("%s is on no floor", name)
		}
		for _, path := range paths[1:] {
			if other, below := floorOf(path); strings.HasPrefix(path, testkit.Module) && below >= floor {
				t.Errorf("%s imports %s, which is not below it", name, other)
			}
		}
	}
}

func TestWallAndGuestKnowNoRuleOrSecret(t *testing.T) {
	for _, path := range goList(t, "-deps", "./internal/guest", "./internal/backend/...") {
		if name, _ := floorOf(path); slices.Contains([]string{"policy", "secret", "trust", "gate", "store", "vault"}, name) {
			t.Errorf("they depend on %s", name)
		}
	}
}

// The program starts twice for each sandbox, so each module costs every run.
func TestProgramLinksOnlyKnownModules(t *testing.T) {
	known := []string{
		testkit.Module, "golang.org/x/", "github.com/spf13/", "github.com/hashicorp/yamux", "github.com/pelletier/go-toml/v2",
		"github.com/google/nftables", "github.com/mdlayher/", "github.com/zalando/go-keyring", "github.com/godbus/dbus/v5",
		"github.com/google/go-containerregistry", "github.com/klauspost/compress", "github.com/ulikunitz/xz",
		// What go-containerregistry brings.
		"github.com/docker/", "github.com/opencontainers/", "github.com/sirupsen/logrus",
		// The MCP SDK, and what it brings.
		"github.com/modelcontextprotocol/go-sdk", "github.com/google/jsonschema-go", "github.com/segmentio/", "github.com/yosida95/uritemplate",
	}
	for _, path := range goList(t, "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", "./cmd/hutch") {
		if !slices.ContainsFunc(known, func(prefix string) bool { return strings.HasPrefix(path, prefix) }) {
			t.Errorf("cmd/hutch links %s", path)
		}
	}
}
