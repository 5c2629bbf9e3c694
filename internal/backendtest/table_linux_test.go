package backendtest

import (
	"flag"
	"fmt"
	"regexp"
	"strings"
	"testing"

	contract "github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/backend/appcontainer"
	"github.com/hutch/hutch/internal/backend/builtin"
	"github.com/hutch/hutch/internal/backend/seatbelt"
	"github.com/hutch/hutch/internal/backend/virtual"
	"github.com/hutch/hutch/internal/testkit"
)

var update = flag.Bool("update", false, "write the table of docs/backends.md")

// tested has a row of the table for each form of --backend.
var tested = [][2]string{
	{"native", "the suite, in CI"},
	{"native:IMAGE", "the suite, in CI"},
	{"landlock", "the suite, in CI; also without user namespaces, and in a container"},
	{"seatbelt", "**not yet run on real hardware**: it compiles, and its profile has unit tests"},
	{"appcontainer", "**not yet run on real hardware**: the CLI and job objects run under Wine"},
	{"image:IMAGE", "the suite, in CI, on Docker and on Podman"},
	{"container:NAME", "the suite, in CI, on Docker and on Podman"},
	{"qemu:IMAGE", "the suite, in CI, emulated on x86-64; on KVM and on arm64 only the monitor has run, and on macOS nothing"},
	{"firecracker:IMAGE", "its requests are checked against Firecracker's API description"},
	{"firecracker:VM-ID:/HOST-PATH", "the suite, against OpenSSH in a QEMU guest, among the slow tests"},
	{"microsandbox:IMAGE", "the suite, nested in a QEMU guest, among the slow tests"},
	{"gondolin:default", "its calls are checked against the real package, up to the boot"},
	{"kubernetes:IMAGE", "the suite, on real pods in a QEMU guest, among the slow tests"},
	{"host", "the suite, in CI"},
}

func TestTheTableOfBackendsIsWhatTheyReport(t *testing.T) {
	type reporter interface{ Enforces() contract.Promises }
	all := map[string]reporter{"seatbelt": seatbelt.Backend{}, "appcontainer": appcontainer.Backend{}}
	for name, b := range builtin.Backends() {
		all[name] = b
	}
	table, mark := "| `--backend` | Files | Network | Secrets | Limits | Own kernel | Tested by |\n|---|---|---|---|---|---|---|\n", map[bool]string{true: "yes", false: "no"}
	for _, row := range tested {
		kind, argument, _ := strings.Cut(row[0], ":")
		b, how := all[kind], row[1]
		if machine, is := b.(virtual.Backend); is {
			if b = machine.For(argument); machine.For(argument).Untried {
				how = "**" + virtual.NotYetRun + "**: " + how
			}
		}
		p := b.Enforces()
		table += fmt.Sprintf("| `%s` | %s | %s | %s | %s | %s | %s |\n", strings.Replace(row[0], "/", "", 1), mark[p.Files], mark[p.Network], mark[p.Secrets], mark[p.Limits], mark[p.OwnKernel], how)
	}
	for name := range all {
		contains(t, table, "| `"+name)
	}
	const page = "../../docs/backends.md"
	text := testkit.Read(t, page)
	if want := regexp.MustCompile(`(?m)^\| .--backend.*\n(\|.*\n)*`).ReplaceAllLiteralString(text, table); *update {
		testkit.Write(t, page, want)
	} else if !strings.Contains(text, table+"\n") {
		t.Errorf("run `go test ./internal/backendtest -run Table -update`; it should have:\n%s", table)
	}
}
