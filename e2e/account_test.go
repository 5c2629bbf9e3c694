//go:build linux

package e2e

import "testing"

func TestAMadeAccountHasItsHomeAndARootBesideIt(t *testing.T) {
	u := newOwner(t)
	u.needs("Node.js 24", "node", "npm")
	u.must("create", "box", "--account", "user")
	const who = `cd; touch mine; echo $(id -un) $(id -u) $(pwd -P) $USER`
	equal(t, u.must("exec", "box", "sh", "-ec", who), "user 1000 /home/user user")
	equal(t, u.must("exec", "box", "--user", "root", "sh", "-ec", who), "root 0 /root root")
	equal(t, u.must("exec", "box", "ls", "/home/user"), "mine")
	equal(t, u.must("exec", "box", "bash", "-lec", `for dir in $NPM_CONFIG_PREFIX/bin ~/.local/bin; do
		mkdir -p $dir; printf 'echo -n x' >$dir/tool; chmod +x $dir/tool; tool; rm $dir/tool; hash -r; done`), "xx")
	contains(t, u.call("exec", "box", "--user", "root", "touch", "/usr/planted").stderr, "Read-only")
	contains(t, u.call("exec", "box", "--user", "root", "cat", "/etc/shadow").stderr, "Permission denied")
	contains(t, u.call("exec", "box", "--user", "other", "true").stderr, "no account")

	equal(t, u.must("run", "--account", "a-1", "sh", "-c", "echo ~a-1"), "/home/a-1")
	for _, bad := range []string{"root", "../etc", "a:b", "1"} {
		contains(t, u.call("run", "--account", bad, "true").stderr, "--account cannot be")
	}
	contains(t, u.call("run", "--backend", "landlock", "--account", "user", "true").stderr, "cannot make one")
}
