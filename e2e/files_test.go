//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/testkit"
)

func TestProjectIsUntouchedEvenByAKill(t *testing.T) {
	u := newUser(t)
	u.write("app/package.json", "{}")
	u.gitInit()
	u.write(".env", "A=1")
	u.write("app/.env", "B=2")
	const list = "find . | grep -v ^./.git/refs/hutch | sort" // a run that lasts pins its commits there
	before := u.outside(list)
	s := u.start()
	s.ask("(while :; do sleep 1; done) 9>>/tmp/held &")
	equal(t, u.outside(list), before)
	testkit.Check(t, s.hutch.Process.Kill())
	equal(t, s.ask("sleep 20; echo alive"), "")
	equal(t, u.outside(list), before)
}

func TestKilledKeeperLeavesNothing(t *testing.T) {
	u := newUser(t)
	u.needs("util-linux", "flock")
	lock := u.write("~/shared/lock", "")
	s := u.start("--workspace", "private", "--rw", filepath.Dir(lock))
	s.ask("echo work > file; exec 9>" + lock + "; flock 9; sleep 600 >/dev/null 2>&1 &")
	scratch := "ls ~/.local/state/hutch/scratch | wc -l"
	equal(t, u.outside("flock -n "+lock+" true || "+scratch), "1")
	testkit.Check(t, s.hutch.Process.Kill())
	u.outside("flock -w 90 " + lock + " true")
	u.inside("true")
	equal(t, u.outside(scratch), "0")
}

// Time is for bench/. What makes a big tree free is that hutch opens no folder in it.
func TestStartDoesNotWalkTheProject(t *testing.T) {
	u := newUser(t)
	u.write("src/deep/file", "")
	u.write("node_modules/left/package.json", "")
	u.write(".gitignore", "node_modules")
	u.gitInit()
	u.outside(`seq 100000 | sed "s|.*|100644 $(git rev-parse :src/deep/file) 0\tsrc/deep/&|" | git update-index --index-info`)
	watch, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	testkit.Check(t, err)
	defer unix.Close(watch)
	for _, dir := range []string{"src", "src/deep", "node_modules", "node_modules/left"} {
		_, err := unix.InotifyAddWatch(watch, u.abs(dir), unix.IN_OPEN|unix.IN_ACCESS)
		testkit.Check(t, err)
	}
	opened := func() bool {
		n, _ := unix.Read(watch, make([]byte, 4096))
		return n > 0
	}
	s := u.start()
	equal(t, opened(), false)
	s.ask("ls src")
	equal(t, opened(), true)
}

func TestSymlinkedFolderHomeAndGit(t *testing.T) {
	u := newUser(t)
	u.gitInit()
	u.write("~/diary", "private")
	u.outside("mv .git ~/elsewhere; ln -s ~/elsewhere .git; ln -s home ../../linked; ln -s project ~/shortcut")
	u.setenv("HOME=" + u.root + "/linked")
	real := u.project
	u.project = u.root + "/linked/shortcut"
	equal(t, u.inside("pwd; echo $HOME; touch ~/made made"), real+"\n"+u.root+"/linked")
	u.refused("cat ~/diary")
	u.refused("cat .git/../diary")
	u.refused("rm .git")
	equal(t, u.inside("git log --format=%s"), "first")
	equal(t, u.outside("ls made; git log --format=%s"), "made\nfirst")
}

func TestPlantedLinksAreNotFollowedNextTime(t *testing.T) {
	u := newUser(t)
	u.write("~/.ssh/id", "private")
	u.write("~/tools/bin/tool", "#!/bin/sh\necho works")
	u.path = append(u.path, u.abs("node_modules/.bin"), u.abs("~/tools/bin"))
	u.inside("mkdir node_modules; ln -s ~/.ssh node_modules/.bin; ln -s ~/.ssh data; ln -s ~/.ssh/id run; mv ~/tools ~/old; ln -s $PWD ~/tools")
	u.refused("cat ~/.ssh/id")
	equal(t, u.inside("tool; ls"), "works\ndata\nnode_modules\nrun")
	u.inside("ln -s node_modules inner")
	for _, flags := range []string{"--ro data", "--rw data", "-C data", "--ro inner", "--hide inner"} {
		r := u.try("true", strings.Fields(flags)...)
		equal(t, r.status, 125)
		contains(t, r.stderr, "a link that a sandbox could have written")
	}
	equal(t, u.finish(u.command(u.hutch, "run", "./run")).status, 127)
	equal(t, u.inside("cat ~/.ssh/id", "--ro", "~/.ssh"), "private")
}

// fromNestedNamespace runs a command where the workspace, as /proc/self/fd/3, has none of its covers.
func fromNestedNamespace(command string) string {
	return "bwrap --unshare-all --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc " +
		"/usr/bin/sh -c 'cd /proc/self/fd/3; PATH=/usr/bin; " + command + "' 3<."
}

func TestReplacingGitFromANestedNamespaceIsUndone(t *testing.T) {
	u := newUser(t)
	u.needs("bubblewrap", "bwrap")
	u.gitInit()
	u.inside("mkdir fake; echo planted > fake/config")
	r := u.try(fromNestedNamespace("/usr/bin/python3 -c \"import os; os.rename(\\\".git\\\", \\\"away\\\"); os.rename(\\\"fake\\\", \\\".git\\\")\"") + "; sleep 100")
	equal(t, r.status, 125)
	contains(t, r.stderr, ".git was moved or replaced")
	equal(t, u.outside("test -e .git || mv away .git; git log --format=%s"), "first")
	lacks(t, u.read(".git/config"), "planted")
}

func TestMaskFollowsTheFile(t *testing.T) {
	u := newUser(t)
	u.needs("bubblewrap", "bwrap")
	u.write(".env", "KEY=private")
	equal(t, u.inside("mkdir sub; "+fromNestedNamespace("mv .env sub/innocent")+"; cat sub/innocent"), "")
	equal(t, u.read("sub/innocent"), "KEY=private")
	equal(t, u.inside("cat sub/innocent"), "")
	equal(t, u.inside("cat sub/innocent", "--ro", "sub/innocent"), "KEY=private")

	// With its folder, and through a flurry of names.
	u.inside(fromNestedNamespace(`mv sub next; cd next; /usr/bin/python3 -c "import os; os.rename(\"innocent\", \"0\"); ` +
		`[os.rename(str(i), str(i + 1)) for i in range(3000)]"`))
	equal(t, u.read("next/3000"), "KEY=private")
	equal(t, u.inside("cat next/3000"), "")
}

func TestCoverComesBackWhenTheHostReplacesAFolder(t *testing.T) {
	u := newUser(t)
	u.write("conf/key", "old")
	s := u.start("--hide", "conf/key")
	u.outside("mkdir next; echo new > next/key; echo open > next/other; mv conf old; mv next conf")
	testkit.Eventually(t, "it is covered again", func() bool { return s.ask("cat conf/key conf/other") == "open" })
}

func TestCoversComeBackWhenTheHostReplacesAFile(t *testing.T) {
	u := newUser(t)
	u.write(".env", "KEY=old")
	u.write("rules", "old")
	s := u.start("--ro", "rules")
	for range 3 {
		u.outside("for f in .env rules; do echo new > next; mv next $f; done")
		testkit.Eventually(t, "both are covered again", func() bool {
			return s.ask("cat .env rules; test -w rules && echo writable") == "new"
		})
	}
	equal(t, s.end(), 0)
}

func TestSocketThatAppearsLaterIsCovered(t *testing.T) {
	u := newUser(t)
	s := u.start()
	testkit.Serve(t, "unix", u.abs("s"), testkit.Greet)
	u.outside("test -S s")
	testkit.Eventually(t, "the socket is covered", func() bool { return s.ask("test -f s && echo covered") == "covered" })
}

func TestToolchainsComeWithoutTheirCredentials(t *testing.T) {
	u := newUser(t)
	const node = "~/.nvm/versions/node/v1"
	u.write(node+"/lib/node_modules/agent/cli", "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/../dependency/word\"")
	u.write(node+"/lib/node_modules/dependency/word", "agent\n")
	u.write(node+"/etc/npmrc", "token")
	u.write("~/.cargo/bin/rusty", "#!/bin/sh\necho rusty")
	u.write("~/.cargo/credentials.toml", "token")
	u.write("~/conda/conda-meta/history", "")
	u.write("~/conda/bin/snake", "#!/bin/sh\necho snake")
	u.write("~/conda/.condarc", "token")
	u.write("~/loose/script", "#!/bin/sh\necho loose")
	u.write("~/loose/notes", "token")
	u.outside("mkdir " + node + "/bin; ln -s ../lib/node_modules/agent/cli " + node + "/bin/agent")
	u.path = append(u.path, u.abs(node+"/bin"), u.abs("~/.cargo/bin"), u.abs("~/conda/bin"), u.home)

	equal(t, u.inside("agent; rusty; snake"), "agent\nrusty\nsnake")
	u.refused("touch ~/.cargo/bin/planted")
	u.inside("mkdir ~/.cargo/registry")
	u.refused("grep -rq token ~")
	u.outside("grep -rq token ~")
	equal(t, u.outside("hutch run ~/loose/script"), "loose")
}

func TestUserKeepsTheirName(t *testing.T) {
	u := newUser(t)
	const who = "id -u; id -un; id -g; id -gn; umask"
	equal(t, u.inside(who), u.outside(who))
	equal(t, u.inside("ls /run"), "hutch")
	if os.Geteuid() != 0 {
		u.refused("ls /root")
	}
	equal(t, strings.Contains(u.inside("ls /"), "home"), false)
}
