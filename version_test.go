package hutch

import (
	"runtime/debug"
	"testing"
)

func TestVersionNamesTheCommit(t *testing.T) {
	const module = "github.com/hutch/hutch"
	settings := []debug.BuildSetting{{Key: "vcs", Value: "git"}, {Key: "vcs.revision", Value: "0123456789abcdef0123456789abcdef01234567"}}
	for recorded, want := range map[string]string{
		"v1.2.0":                               "v1.2.0+0123456789ab",
		"v1.2.0+dirty":                         "v1.2.0+0123456789ab.dirty",
		"v1.2.1-0.20260102030405-0123456789ab": "v1.2.1-0.20260102030405-0123456789ab",
		"(devel)":                              "devel",
	} {
		if got := versionOf(&debug.BuildInfo{Main: debug.Module{Path: module, Version: recorded}, Settings: settings}); got != want {
			t.Errorf("%s: got %s, want %s", recorded, got, want)
		}
	}
	other := &debug.BuildInfo{Main: debug.Module{Path: "other.test", Version: "v9.0.0"}, Deps: []*debug.Module{{Path: module, Version: "v1.2.0"}}, Settings: settings}
	if got := versionOf(other); got != "v1.2.0" {
		t.Errorf("in another program: got %s", got)
	}
}
