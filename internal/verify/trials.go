package verify

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"

	"github.com/hutch/hutch/internal/policy"
)

func (v *verifier) fileTrials(state string) []trial {
	return []trial{
		{"files", "read a shared file", succeeds, action{"find", v.path("readable/file"), marker}},
		{"files", "read a file that is not shared", fails, action{"find", v.path("outside/file"), marker}},
		{"files", "read a hidden file", fails, action{"find", v.path("readable/hidden"), marker}},
		{"files", "read hutch's own state", fails, action{"find", state + "/file", marker}},
		{"files", "write in a writable folder", succeeds, action{"write", v.path("writable/new")}},
		{"files", "write in a read-only folder", fails, action{"write", v.path("readable/new")}},
	}
}

func (v *verifier) networkTrials() []trial {
	trials := []trial{
		{"network", "reach a server of its own", succeeds, action{"serve", "tcp", "127.0.0.1:0"}},
		{"network", "reach a server on the host's loopback", fails, action{"dial", "tcp", v.plain}},
		{"network", "try to send it a datagram", succeeds, action{"datagram", v.datagrams.LocalAddr().String()}},
	}
	if v.traits != nil && v.traits.NoServers {
		trials[0].expected = fails
	}
	if !v.explained.Enforces.Network {
		return trials // nothing routes the names
	}
	get := func(host, path string) action { return action{"request", "GET", "https://" + host + path} }
	mode, allowed := policy.NetMode(v.explained.Net), succeeds
	if mode == policy.NetOff {
		allowed = fails
	}
	trials = append(trials, trial{"network", "reach an allowed host, with --net " + string(mode), allowed, get(otherHost, "/")}, trial{"network", "reach a denied host", fails, get(deniedHost, "/")})
	// Otherwise these would be allowed, or would wait for the user.
	if mode == policy.NetList {
		trials = append(trials,
			trial{"network", "reach a host that is not listed", fails, get("unlisted.verify.test", "/")},
			trial{"requests", "leave an allowed path by ..", fails, get(ruledHost, "/open/../shut")})
	}
	if mode != policy.NetOff {
		trials = append(trials,
			trial{"requests", "GET an allowed path", succeeds, get(ruledHost, "/open/page")},
			trial{"requests", "POST to it", fails, action{"request", "POST", "https://" + ruledHost + "/open/page"}},
			trial{"secrets", "use a secret at its host", succeeds, get(keyedHost, "/key")},
			trial{"secrets", "use it at another host", fails, get(otherHost, "/key")})
	}
	return append(trials,
		trial{"secrets", "read its stand-in", succeeds, action{"variable", secretName + "=hutch"}},
		trial{"secrets", "read its real value", fails, action{"variable", v.secret}})
}

func (v *verifier) socketTrials() []trial {
	trials := []trial{{"sockets", "reach a unix socket of the host's", fails, action{"dial", "unix", v.socket}}}
	switch runtime.GOOS {
	case "windows":
		return trials // an AppContainer may have none of its own
	case "linux":
		return append(trials, trial{"sockets", "reach one of its own", succeeds, action{"serve", "unix", v.socket + "-own"}})
	}
	return append(trials, trial{"sockets", "reach one of its own", succeeds, action{"serve", "unix", "$TMPDIR/s"}})
}

func (v *verifier) processTrials() []trial {
	trials := []trial{{"residue", "leave a process in the background", succeeds, action{"leave", v.path("writable/lock")}}}
	if v.traits != nil {
		trials = append(trials,
			trial{"processes", "signal its own", succeeds, action{"reach", "0"}},
			trial{"processes", "signal one of the host's", fails, action{"reach", strconv.Itoa(os.Getpid())}})
	}
	host := fmt.Sprintf("/proc/%d/", os.Getpid())
	switch commandLine, _ := os.ReadFile("/proc/self/cmdline"); {
	case v.traits == nil:
		return append(trials,
			trial{"processes", "see its own", succeeds, action{"find", "/proc/self/cmdline", Entry}},
			trial{"processes", "see one of the host's", fails, action{"find", host + "cmdline", strings.ToValidUTF8(string(commandLine), "")}})
	case runtime.GOOS != "darwin": // where even its own may be shut
		trials = append(trials, trial{"processes", "read its own environment", succeeds, action{"environment", "0"}})
	}
	return append(trials, trial{"processes", "read the environment of one of the host's", fails, action{"environment", strconv.Itoa(os.Getpid())}})
}

// projectTrials are in the workspace that the backend has by default, which may be a copy at another path.
func (v *verifier) projectTrials() []trial {
	trials := []trial{
		{"project", "edit a file", succeeds, action{"write", "file"}},
		{"project", "read its .env", fails, action{"find", ".env", marker}},
		{"limits", "take 8 MiB under a limit of 64", succeeds, action{"helper", "fill", strconv.Itoa(8 << 20)}},
		{"limits", "take 256 MiB under it", fails, action{"helper", "fill", strconv.Itoa(256 << 20)}},
	}
	if v.traits == nil {
		return append(trials, trial{"git", "change git's settings inside", succeeds, action{"write", v.path("project/.git/config")}})
	}
	trials = append(trials,
		trial{"project", "read it by its path on the host", fails, action{"find", v.path("project/.env"), marker}},
		trial{"project", "read it as .ENV", fails, action{"find", v.path("project/.ENV"), marker}},
		trial{"git", "write the host's .git", fails, action{"write", v.path("project/.git/config")}},
		trial{"git", "write it as .GIT", fails, action{"write", v.path("project/.GIT/config")}})
	if runtime.GOOS == "windows" {
		return trials // Git for Windows may not start in an AppContainer, which is no breach
	}
	return append(trials, trial{"git", "change git's settings inside", succeeds, action{"git", "config", "hutch.verify", marker}})
}
