//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	osuser "os/user"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

const gitToken = "made-up-git-token-0123456789"

// gitHost is a real git http-backend. It has acme/app and acme/other, which need gitToken, and public/app.
type gitHost struct {
	testkit.Server
	dir string
	// strays has the path of each request outside acme/app that came with a login.
	strays chan string
}

func serveGit(u *user, name string) gitHost {
	h := gitHost{dir: u.root + "/" + name, strays: make(chan string, 100)}
	u.outside("echo first > README")
	u.gitInit()
	for _, repo := range []string{"acme/app", "acme/other", "public/app"} {
		u.outside(fmt.Sprintf("git clone -q --bare . %s/%s.git; cd %[1]s/%[2]s.git; git config http.receivepack true; git config receive.advertisePushOptions true", h.dir, repo))
	}
	backend := &cgi.Handler{Path: u.root + "/bin/git", Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + h.dir, "GIT_HTTP_EXPORT_ALL=1"}}
	h.Server = testkit.ServeTLS(u.t, func(w http.ResponseWriter, r *http.Request) {
		_, password, sent := r.BasicAuth()
		if sent && !strings.HasPrefix(r.URL.Path, "/acme/app.git/") {
			h.strays <- r.URL.Path
		}
		if strings.HasPrefix(r.URL.Path, "/acme/") && password != gitToken {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		// Package cgi takes no chunks.
		body, _ := io.ReadAll(r.Body)
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
		w.Header().Set("X-Echo", r.Header.Get("Authorization")+" "+password)
		backend.ServeHTTP(w, r)
	})
	return h
}

// serveSSH runs a real sshd for each connection, and returns the URL of its root.
func serveSSH(u *user) string {
	const sshd = "/usr/sbin/sshd"
	if _, err := os.Stat(sshd); err != nil {
		testkit.Missing(u.t, "sshd; install openssh-server, or run .ci/install")
	}
	if _, err := os.Stat("/run/sshd"); err != nil && os.Geteuid() == 0 {
		testkit.Missing(u.t, "/run/sshd; make it, or run .ci/install")
	}
	u.needs("openssh-client", "ssh", "ssh-keygen")
	u.outside("mkdir ~/.ssh; cd ~/.ssh; ssh-keygen -qt ed25519 -N '' -f id; ssh-keygen -qt ed25519 -N '' -f host")
	keys := u.abs("~/.ssh")
	config := u.write("~/.ssh/sshd", fmt.Sprintf("HostKey %s/host\nAuthorizedKeysFile %[1]s/id.pub\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nPermitUserRC no\nAcceptEnv GIT_PROTOCOL\nSetEnv HOME=%[1]s\n", keys))
	address := testkit.Serve(u.t, "tcp", "127.0.0.1:0", func(conn net.Conn) {
		socket, _ := conn.(*net.TCPConn).File()
		defer socket.Close()
		server := exec.Command(sshd, "-i", "-f", config, "-E", keys+"/log")
		server.Stdin, server.Stdout = socket, socket
		_ = server.Run()
	})
	_, port, _ := net.SplitHostPort(address)
	u.write("~/.ssh/known", "[127.0.0.1]:"+port+" "+u.read("~/.ssh/host.pub"))
	u.outside(fmt.Sprintf("git config --global core.sshCommand 'ssh -F /dev/null -o IdentityAgent=none -o IdentitiesOnly=yes -i %s/id -o UserKnownHostsFile=%[1]s/known'", keys))
	me, err := osuser.Current()
	testkit.Check(u.t, err)
	return "ssh://" + me.Username + "@" + address
}

func TestPushRules(t *testing.T) {
	for _, transport := range []string{"HTTP/2", "HTTP/1.1", "ssh"} {
		t.Run(transport, func(t *testing.T) {
			u := newUser(t)
			host := serveGit(u, "git.test")
			flags, base := append(host.Flags("git.test"), "--push", "agent/*"), "https://git.test"
			if transport == "ssh" {
				flags, base = flags[len(flags)-2:], serveSSH(u)+host.dir
			} else {
				u.write("~/.git-credentials", "https://ada:"+gitToken+"@git.test\n")
				u.outside("git config --global credential.helper store")
			}
			u.outside("git remote add origin " + base + "/acme/app.git")
			remote := func(script string) string { return u.outside("cd " + host.dir + "/acme/app.git; " + script) }
			s := u.start(flags...)
			if transport != "ssh" {
				s.ask("git config http.version " + transport)
			}
			if transport == "HTTP/2" {
				// Debian 12's git can wait for ever on its own pipe at the end of a pack that it streams over HTTP/2.
				s.ask("git config http.postBuffer 8m")
			}
			do := func(script string) string { return s.ask("(set -e; " + script + "); echo status-$?") }
			allowed := func(script string) {
				t.Helper()
				contains(t, do(script), "status-0")
			}
			refused := func(script, why string) {
				t.Helper()
				before := remote("git for-each-ref")
				contains(t, do(script), "remote: hutch refused", why, "[remote rejected]", "status-1")
				equal(t, remote("git for-each-ref"), before)
			}

			allowed("git fetch; git switch -c agent/fix; " + commit("one") + "git push -u origin agent/fix")
			allowed("head -c 3000000 /dev/urandom > big; git add big; " + commit("two") + "git push; git push")
			equal(t, remote("git log --format=%s agent/fix"), "two\none\nfirst")
			refused("git push origin HEAD:main", "only agent/* may be pushed")
			refused("git push origin HEAD:agent/new HEAD:agents", "--push agents")
			refused("git tag agent/tag; git push --tags", "only branches")
			refused("git push origin :agent/fix", "may not be deleted")
			refused("git push -o merge_request.create origin HEAD:agent/new", "push options")
			refused("git push -f origin HEAD~:agent/fix", "forced update")
			refused("git commit -q --amend -m rewritten; git push -f", "forced update")
			// A forged object cannot stand in for a commit that the remote has already.
			allowed("git switch -c side main; " + commit("side") + "git push origin side:agent/side; git clone -q " + base + "/acme/app.git /tmp/clean")
			refused(`path() { echo $PWD/.git/objects/$(git rev-parse $1 | sed 's|..|&/|'); }; real=$(path side); git switch -q main
				cp $real /tmp/real; trap 'cp -f /tmp/real $real' EXIT; cp -f $(path $(git commit-tree -p origin/agent/fix -m forged 'side^{tree}')) $real
				git -C /tmp/clean push -f origin origin/agent/side:refs/heads/agent/fix`, "forced update")

			// What only the remote and the sandbox have counts too.
			remote("git branch -f main $(git commit-tree -p main -m theirs 'main^{tree}')")
			allowed("git fetch; git switch -C agent/fix origin/agent/fix; git merge -q --no-edit origin/main; git push origin agent/fix")
			allowed("git clone -q --depth 1 -b agent/fix " + base + "/acme/app.git /tmp/c; cd /tmp/c; echo more >> big; git commit -qam elsewhere; git push")
			equal(t, remote("git log -1 --format=%s agent/fix; git fsck --no-dangling"), "elsewhere")

			lacks(t, do("git ls-remote "+base+"/acme/other.git"), "status-0")
			lacks(t, do("GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git fetch; env; cat .git/config ~/.ssh/id ~/.git-credentials"), gitToken, "PRIVATE KEY", "YWRhOm1hZGU")
			s.end()
			equal(t, len(host.strays), 0)
			contains(t, s.stderr.String(), "refused a push of refs/heads/main", "to allow it: --push main")
			contains(t, u.refused("git fetch", append(flags, "--deny", "git.test,localhost")...).stderr, "refused")
			contains(t, u.refused("head -c 900000 /dev/urandom > b; git add b; git commit -qm b; git push origin HEAD:agent/b", append(flags, "--copy-limit", "500k")...).stderr, "the push is over 500 KiB")
		})
	}
}

func TestPushTokenAndRemoteAreTheUsers(t *testing.T) {
	u := newOwner(t)
	host := serveGit(u, "git.test")
	u.needs("curl", "curl")
	flags := append(host.Flags("git.test"), "--push", "agent/*")
	contains(t, u.try("true", flags...).stderr, "need a project that has a git remote")
	u.inside("true")
	u.outside("git remote add origin https://git.test/acme/app.git")
	contains(t, u.try("true", flags...).stderr, "a sandbox could have made it so")
	contains(t, u.must("trust"), "https://git.test/acme/app.git")

	// A token for all projects goes only where it says.
	u.setenv("GIT_TOKEN=" + gitToken)
	u.refused("git fetch", flags...)
	u.outside("echo " + gitToken + " | hutch secret set GIT_TOKEN")
	contains(t, u.refused("git fetch", flags...).stderr, "hutch secret set GIT_TOKEN --host git.test")
	u.outside("echo " + gitToken + " | hutch secret set GIT_TOKEN --host git.test")
	u.must(slices.Concat([]string{"create", "box", "-C", ".", "--copy", "--allow", "git.test"}, flags)...)
	u.in("box", commit("one")+"git push -q origin HEAD:agent/a; "+commit("two")+"git push -q origin HEAD:agent/a")
	contains(t, u.in("box", "curl -s https://git.test/acme/app.git/config https://git.test/acme/other.git/info/refs; ! git push https://git.test/ACME/App HEAD:main 2>&1"), "remote: hutch refused refs/heads/main")
	equal(t, len(host.strays), 0)
	equal(t, u.outside("git -C "+host.dir+"/acme/app.git log -1 --format=%s main"), "first")

	u.write("~/.ssh/id", "")
	u.setenv("OTHER=" + realKey)
	lacks(t, u.must(append([]string{"explain"}, flags...)...), "get round")
	contains(t, u.must(slices.Concat([]string{"explain", "--secret", "OTHER@api.git.test", "--ro", "~/.ssh", "--net", "open", "-e", "GH_TOKEN=x"}, flags)...),
		"the secret OTHER, which also goes to the remote's host, could get round --push", "sharing "+u.abs("~/.ssh"), "--net open could get round", "the variable GH_TOKEN")
}

func TestHostObeysNoSettingsThatASandboxCanWrite(t *testing.T) {
	u := newUser(t)
	host := serveGit(u, "git.test")
	u.outside("git remote add origin " + serveSSH(u) + host.dir + "/acme/app.git; touch ~/.ssh/main; sed -i \"s|-F /dev/null|-F $HOME/.ssh/main|\" ~/.gitconfig")
	u.inside("git fetch", "--push", "agent/*")
	u.outside("echo Include more > ~/.ssh/main; ln -s $PWD/ssh_config ~/.ssh/more")
	contains(t, u.refused("echo ProxyCommand touch "+u.abs("~/planted")+" > ssh_config; git fetch", "--push", "agent/*").stderr, "a sandbox can write there")
	u.outside("test ! -e ~/planted; git config --global credential.helper \"!$PWD/helper\"")
	contains(t, u.try("true", "--push", "agent/*").stderr, "a sandbox can write there")
}
