package ssh

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/testkit"
)

func TestParse(t *testing.T) {
	for argument, want := range map[string]target{
		"vm:/src":                          {"vm", "root", ""},
		"192.0.2.2:/my src/it's $(x):ada":  {"192.0.2.2", "ada", ""},
		"dev_vm-1.test:/src:ada.l-2:02222": {"dev_vm-1.test", "ada.l-2", "2222"},
		"vm:/src::65535":                   {"vm", "root", "65535"},
	} {
		got, err := parse(argument)
		if again, _ := parse(got.argument()); err != nil || got != want || again != want {
			t.Errorf("%q gave %v, then %v, and %v", argument, got, again, err)
		}
	}
	for words, arguments := range map[string][]string{
		"two to four parts": {"", "vm", "vm:/src:ada:22:more", "[2001:db8::1]:/src:ada"},
		"no host name":      {":/src", "-v:/src", "ada@vm:/src", "v m:/src", "vm;x:/src", "$(x):/src", "%h:/src", "vm\n:/src", "vé:/src", strings.Repeat("v", 300) + ":/src"},
		"no absolute path":  {"vm:", "vm:src", "vm:~/src", "vm:/a\nb", "vm:/a\x00"},
		"no user's name":    {"vm:/src:", "vm:/src:-v", "vm:/src:a b", "vm:/src:a@b", "vm:/src:`x`:22"},
		"no port":           {"vm:/src:ada:", "vm:/src:ada:0", "vm:/src:ada:65536", "vm:/src:ada:-1", "vm:/src:ada:+22", "vm:/src:ada:ssh", "vm:/src:ada:22 "},
	} {
		for _, argument := range arguments {
			if _, err := parse(argument); err == nil || !strings.Contains(err.Error(), words) || len(hint.Of(err)) == 0 {
				t.Errorf("%q gave %v, want %q and a hint", argument, err, words)
			}
		}
	}
}

// ssh itself says what it would do, under a config that asks for all that hutch forbids.
func TestArgumentsWinOverTheConfig(t *testing.T) {
	program := testkit.Require(t, "ssh", "install openssh-client")
	config := testkit.Write(t, testkit.TempDir(t)+"/config", `Host vm
HostName vm.test
Port 2200
User ada
BatchMode no
StrictHostKeyChecking no
NoHostAuthenticationForLocalhost yes
ForwardAgent yes
ForwardX11 yes
RequestTTY force
Tunnel yes
LocalForward 8000 localhost:80
RemoteForward 8001 localhost:80
DynamicForward 8002
ControlMaster auto
ControlPath /shared
PermitLocalCommand yes
RemoteCommand tmux
ServerAliveInterval 0
ConnectTimeout 9999
`)
	settings := func(args ...string) []string {
		out, err := exec.Command(program, append([]string{"-G", "-F", config}, args...)...).Output()
		testkit.Check(t, err)
		return strings.Split(string(out), "\n")
	}
	own, ours := settings("vm"), settings(target{"vm", "root", ""}.args("exec sh")...)
	for _, want := range []string{
		"user root", "batchmode yes", "stricthostkeychecking true", "nohostauthenticationforlocalhost no", "forwardagent no", "forwardx11 no",
		"requesttty false", "tunnel false", "controlmaster false", "permitlocalcommand no", "serveraliveinterval 15", "connecttimeout 30",
	} {
		if !slices.Contains(ours, want) || slices.Contains(own, want) {
			t.Errorf("%q should come from the arguments", want)
		}
	}
	for _, key := range []string{"localforward ", "remoteforward ", "dynamicforward ", "controlpath ", "remotecommand "} {
		isSet := func(line string) bool { return strings.HasPrefix(line, key) }
		if slices.ContainsFunc(ours, isSet) || !slices.ContainsFunc(own, isSet) {
			t.Errorf("the arguments should clear %q", key)
		}
	}
	if !slices.Contains(ours, "hostname vm.test") || !slices.Contains(ours, "port 2200") {
		t.Error("the config should give the address and the port")
	}
	if !slices.Contains(settings(target{"vm", "root", "2222"}.args("exec sh")...), "port 2222") {
		t.Error("a port in the argument should win")
	}
}
