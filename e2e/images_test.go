//go:build linux

package e2e

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/testkit"
)

type file = testkit.File

// importBusybox gives the user the image named small.
func (u *user) importBusybox() {
	u.t.Helper()
	u.must("image", "import", u.write("~/root.tar", string(testkit.Busybox(u.t))), "small")
}

// stored lists what the image store has in one of its folders.
func (u *user) stored(folder string) int {
	entries, _ := os.ReadDir(u.abs("~/.local/state/hutch/images/" + folder))
	return len(entries)
}

// rejects requires hutch to fail with a next step, and returns what it said.
func (u *user) rejects(args ...string) string {
	u.t.Helper()
	r := u.call(args...)
	if r.status == 0 {
		u.t.Fatalf("hutch %q should fail:\n%s%s", args, r.stdout, r.stderr)
	}
	contains(u.t, r.stderr, "hint: ")
	return r.stderr
}

func TestLayersAreAppliedAsTheFormatSays(t *testing.T) {
	u, registry := newUser(t), testkit.ServeRegistry(t, false)
	u.needs("python3", "python3")
	lower := testkit.Tar(t,
		file{Name: "gone", Content: "x"}, file{Name: "emptied/old", Content: "x"}, file{Name: "merged/", Mode: 0o1777}, file{Name: "merged/old", Content: "old"},
		file{Name: "remade/old", Content: "x"}, file{Name: "usr/lib/"}, file{Name: "lib", Symlink: "/usr/lib"},
		file{Name: "shut/", Mode: 0o555}, file{Name: "shut/in", Content: "in"})
	upper := testkit.Tar(t,
		file{Name: ".wh.gone"}, file{Name: "emptied/new"}, file{Name: "emptied/.wh..wh..opq"}, file{Name: "merged/new", Content: "new", Mode: 0o4750},
		file{Name: ".wh.remade"}, file{Name: "remade/new"}, file{Name: "fresh/.wh.never-there"}, file{Name: "lib/through", Content: "through"},
		file{Name: "hard", Link: "merged/old"}, file{Name: "twin", Link: "merged/new"}, file{Name: "soft", Symlink: "merged/new"},
		file{Name: "shut/", Mode: 0o555, Attributes: map[string]string{"user.note": "kept", "user.overlay.opaque": "y"}})
	config := v1.Config{Env: []string{"PATH=/bin", "GREETING=from the image"}, User: "app"}
	image := registry.Push("layered", testkit.Image(t, config, testkit.Busybox(t), lower, upper))
	on := "--backend=native:" + image

	equal(t, u.inside("cd /; test ! -e gone; echo emptied/* merged/* remade/* shut/* $(ls -A fresh); cat hard soft usr/lib/through", on),
		"emptied/new merged/new merged/old remade/new shut/in\noldnewthrough")
	equal(t, u.inside("cd /; stat -c '%a %h' merged twin shut | head -2 | cut -d' ' -f1; stat -c %a shut; test twin -ef merged/new; stat -c %Y twin", on), "1777\n750\n555\n1000000000")
	equal(t, u.inside(`echo $(id -u):$(id -g) $USER $GREETING; touch made`, on), "1234:4321 app from the image")
	equal(t, u.outside("stat -c %u made"), fmt.Sprint(os.Getuid()))
	equal(t, u.outside(`python3 -c "import glob, os; print([os.getxattr(d, a) for d in glob.glob('$HOME/.local/state/hutch/images/layers/*/shut') for a in os.listxattr(d)])"`), "[b'kept']")

	// An image on the same base adds only its own layer, and an empty root mark drops all below it.
	u.must("image", "pull", registry.Push("sibling", testkit.Image(t, config, testkit.Busybox(t), lower)))
	equal(t, u.stored("layers"), 3)
	afresh := registry.Push("afresh", testkit.Image(t, v1.Config{}, lower, testkit.Tar(t, file{Name: ".wh..wh..opq"}), testkit.Busybox(t)))
	equal(t, u.inside("test -e /gone || echo absent", "--backend=native:"+afresh), "absent")
}

func TestAnImageOfManyLayersStarts(t *testing.T) {
	u, layers := newUser(t), [][]byte{testkit.Busybox(t)}
	for i := 1; i < 127; i++ {
		layers = append(layers, testkit.Tar(t, file{Name: fmt.Sprint("many/", i%100)}))
	}
	testkit.Check(t, tarball.WriteToFile(u.abs("many.tar"), name.MustParseReference("many"), testkit.Image(t, v1.Config{}, layers...)))
	u.must("image", "import", "many.tar", "many")
	equal(t, u.inside("ls /many | wc -l", "--backend=native:many"), "100")
}

func TestEveryKindOfArchiveIsImported(t *testing.T) {
	u := newUser(t)
	u.needs("tar", "tar", "gzip")
	image := testkit.Image(t, v1.Config{Env: []string{"KIND=whole"}}, testkit.Busybox(t))
	testkit.Check(t, tarball.WriteToFile(u.abs("saved.tar"), name.MustParseReference("other:1"), image))
	folder, err := layout.Write(u.abs("oci"), empty.Index)
	testkit.Check(t, cmp.Or(err, folder.AppendImage(image)))
	u.write("root.tar", string(testkit.Busybox(t)))
	u.outside("hutch image import saved.tar saved; hutch image import oci folder; tar -C oci -cz . | hutch image import - layout; gzip root.tar; hutch image import root.tar.gz team/root:v1")
	for image, want := range map[string]string{"saved": "whole", "folder": "whole", "layout": "whole", "team/root:v1": ""} {
		equal(t, u.inside("echo $KIND", "--backend=native:"+image), want)
	}
	listed := decode[[]hutch.Image](u, "image", "ls")
	equal(t, fmt.Sprint(len(listed), " ", listed[3].Name, " ", listed[0].ID == listed[1].ID, " ", u.stored("layers")), "4 team/root:v1 true 1")
}

func TestBadImagesLeaveNothing(t *testing.T) {
	u, registry := newUser(t), testkit.ServeRegistry(t, false)
	system, outside := testkit.Busybox(t), u.abs("~/outside")
	testkit.Check(t, os.Mkdir(outside, 0o755))
	foreign := bytes.Clone(system)
	foreign[bytes.Index(foreign, []byte("\x7fELF"))+18] = 243
	for want, archives := range map[string][][]byte{
		"leaves the image's root": {
			testkit.Tar(t, file{Name: "../../../outside/file"}), testkit.Tar(t, file{Name: "a/../../file"}), testkit.Tar(t, file{Name: ".wh.."}),
			testkit.Tar(t, file{Name: "way", Symlink: outside}, file{Name: "way/file"}), testkit.Tar(t, file{Name: "way", Symlink: "../.."}, file{Name: "way/file"}),
			testkit.Tar(t, file{Name: "file", Link: "../../../../.gitconfig"}),
		},
		"no file of the image": {testkit.Tar(t, file{Name: "file", Link: u.abs("~/.gitconfig")})},
		"cut short":            {system[:len(system)/2], system[:len(system)-1024]},
		"no tar archive":       {nil, []byte("just text")},
		"this machine is":      {foreign},
	} {
		for _, archive := range archives {
			contains(t, u.rejects("image", "import", u.write("bad.tar", string(archive)), "bad"), want)
		}
	}

	// The registry serves whatever is on its disk.
	image := testkit.Image(t, v1.Config{}, system, testkit.Tar(t, file{Name: "top", Content: "honest"}))
	reference := registry.Push("image", image)
	manifest, err := image.Manifest()
	testkit.Check(t, err)
	hex := manifest.Layers[1].Digest.Hex
	blob := filepath.Join(registry.Dir, "docker/registry/v2/blobs/sha256", hex[:2], hex, "data")
	honest := testkit.Read(t, blob)
	for _, served := range []string{honest[:len(honest)-20], string(testkit.Tar(t, file{Name: "top", Content: "forged"})), honest[:4] + "time" + honest[8:]} {
		testkit.Write(t, blob, served)
		contains(t, u.rejects("image", "pull", reference), "layer 2", "damaged")
	}
	testkit.Write(t, blob, honest)

	config, err := image.ConfigFile()
	testkit.Check(t, err)
	config.Architecture = "riscv64"
	other, err := mutate.ConfigFile(image, config)
	testkit.Check(t, err)
	entry := func(image v1.Image, arch string) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}}
	}
	contains(t, u.rejects("image", "pull", registry.Push("other", other)), "linux/riscv64")
	contains(t, u.rejects("image", "pull", registry.Push("others", mutate.AppendManifests(empty.Index, entry(other, "riscv64")))), "linux/riscv64")
	contains(t, u.rejects("run", "--backend=native:"+registry.Host+"/unknown", "true"), "has no such image")
	contains(t, u.rejects("run", "--backend=native:Not A Name", "true"), "cannot name an image")
	equal(t, fmt.Sprint(u.must("image", "ls", "--json"), u.stored("layers"), u.stored("blobs"), u.stored("../scratch"), u.outside("ls ~/outside")), "[]0 0 0")

	both := registry.Push("both", mutate.AppendManifests(empty.Index, entry(other, "riscv64"), entry(image, runtime.GOARCH)))
	equal(t, u.inside("cat /top", "--backend=native:"+both), "honest")
}

func TestPullUsesTheUsersLogins(t *testing.T) {
	u, registry := newUser(t), testkit.ServeRegistry(t, true)
	image := registry.Push("private", testkit.Image(t, v1.Config{}, testkit.Busybox(t)))
	contains(t, u.rejects("image", "pull", image), "docker login "+registry.Host)

	login := base64.StdEncoding.EncodeToString([]byte(testkit.RegistryUser + ":" + testkit.RegistryPassword))
	u.write("~/.config/containers/auth.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, registry.Host, login))
	u.must("image", "pull", image)
	u.outside("rm ~/.config/containers/auth.json")

	// A helper is run, unless a sandbox could have written it.
	u.write("~/.docker/config.json", `{"credsStore": "test"}`)
	helper := fmt.Sprintf("#!/bin/sh\necho '{\"Username\": %q, \"Secret\": %q}'\n", testkit.RegistryUser, testkit.RegistryPassword)
	u.path = append(u.path, filepath.Dir(u.write("bin/docker-credential-test", helper)))
	u.must("image", "pull", image)
	u.inside("true")
	contains(t, u.rejects("image", "pull", image), "wants a login")
}

func TestDefaultImageIsPulledFromTheConfiguredReference(t *testing.T) {
	u, registry := newUser(t), testkit.ServeRegistry(t, false)
	u.write("~/.config/hutch/config.toml", fmt.Sprintf("[images]\ndefault = %q\n", registry.Host+"/ours"))
	contains(t, u.rejects("image", "pull", "default"), "has no such image", "build the default image", "neither docker nor podman")
	registry.Push("ours", testkit.Image(t, v1.Config{Env: []string{"WHOSE=ours"}}, testkit.Busybox(t)))
	equal(t, u.inside("echo $WHOSE", "--backend=native:default"), "ours")
}

func TestRootsChangesLastWithTheSandboxAndItsImage(t *testing.T) {
	u, registry := newOwner(t), testkit.ServeRegistry(t, false)
	push := func(version string) string {
		return registry.Push("app", testkit.Image(t, v1.Config{User: "app"}, testkit.Busybox(t), testkit.Tar(t, file{Name: "version", Content: version})))
	}
	image := push("one")
	u.must("create", "box", "-C", ".", "--backend=native:"+image)
	// What a package manager does: owners, a setuid program, a user of its own, and a file that goes.
	equal(t, u.must("exec", "box", "--user", "root", "sh", "-ec", `id -u; mkdir /opt; cp /bin/busybox /opt/echo; chown 7:7 /opt/echo; chmod 4755 /opt/echo
		echo new:x:77:77::/:/bin/sh >> /etc/passwd; su new -c true; rm /bin/vi; cp /opt/echo by-root; chmod 4755 by-root; grep -h CapEff /proc/self/status`), "0\nCapEff:\t000000008000000b")
	if info, err := os.Stat(u.abs("by-root")); err != nil || os.Getuid() == 0 && info.Mode() != 0o755 {
		t.Errorf("what root has made on the host is %v, %v", info.Mode(), err)
	}
	equal(t, u.must("exec", "box", "--user", "new", "id", "-u"), "77")
	contains(t, u.call("exec", "box", "--user", "nobody-here", "id").stderr, "no account")

	u.must("create", "made", "--account", "app", "--backend=native:"+image)
	equal(t, u.must("exec", "made", "sh", "-c", "cd; echo $(id -un) $(id -u) $(pwd -P) $(grep -c ^app: /etc/passwd)"), "app 1000 /home/app 1")
	u.must("rm", "made")

	u.must("stop", "box")
	u.must("image", "pull", push("two"))
	u.must("fork", "box", "twin")
	u.must("image", "rm", image)
	for _, name := range []string{"box", "twin"} {
		equal(t, u.in(name, "/opt/echo $(id -u) $(cat /version); test ! -L /bin/vi"), "1234 one")
	}
	equal(t, u.stored("layers"), 2)
	u.must("rm", "box", "twin")
	u.must("prune")
	equal(t, u.stored("layers")+u.stored("blobs"), 0)
}

func TestOthersWritesAreNotAnImagesOwn(t *testing.T) {
	u := newOwner(t)
	u.importBusybox()
	u.must("create", "box", "--backend=native:small", "--disk=2m", "-C", ".")
	u.outside("head -c 20000000 /dev/zero > ~/elsewhere; mkdir node_modules; touch node_modules/hosts; sleep 0.05")
	u.in("box", "sleep 0.1")
	equal(t, u.stats("box").Disk < 2<<20, true)
	u.must("stop", "box")
	equal(t, u.in("box", "ls node_modules"), "")
}

func TestARunKeepsItsImage(t *testing.T) {
	u := newUser(t)
	u.importBusybox()
	s := u.start("--backend=native:small")
	u.must("image", "rm", "small")
	equal(t, s.ask("tail -1 /etc/group | wc -l; ls /bin/vi"), "1\n/bin/vi")
	s.end()
	contains(t, u.must("prune"), "removed ")
	equal(t, u.must("prune"), "")
	equal(t, u.stored("layers"), 0)
}

func TestAKnownAgentIsInstalledOnce(t *testing.T) {
	u := newUser(t)
	// It installs a program that says which package it is.
	npm := `#!/bin/sh
for last; do [ "$before" = --prefix ] && prefix=$last; before=$last; done
mkdir -p "$prefix/bin"; printf '#!/bin/sh\necho %s "$@"\n' "$last" > "$prefix/bin/claude"; chmod +x "$prefix/bin/claude"`
	testkit.Check(t, tarball.WriteToFile(u.abs("node.tar"), name.MustParseReference("node"), testkit.Image(t, v1.Config{}, testkit.Busybox(t), testkit.Tar(t, file{Name: "bin/npm", Content: npm}))))
	u.must("image", "import", "node.tar", "node")
	for _, installs := range []bool{true, false} {
		r := u.call("run", "--backend=native:node", "claude", "-p", "a b")
		equal(t, r.stdout, "@anthropic-ai/claude-code -p a b\n")
		equal(t, strings.Contains(r.stderr, "installing claude"), installs)
	}
	u.importBusybox()
	contains(t, u.call("run", "--backend=native:small", "claude").stderr, "neither claude nor npm")
}

func TestAnImageHasItsOwnPathAndPackages(t *testing.T) {
	u := newUser(t)
	u.importBusybox()
	u.checkOwnPathAndPackages("--backend=native:small")
}

func (u *user) checkOwnPathAndPackages(on string) {
	t := u.t
	u.inside("mkdir node_modules; touch node_modules/installed", on)
	equal(t, u.inside("ls node_modules", on), "installed")
	u.outside("rm -r node_modules")
	u.write("node_modules/addon", "for the host")
	first := u.try("ls node_modules; echo for the image > node_modules/addon; echo $PATH", on)
	contains(t, first.stderr, "node_modules starts empty")
	contains(t, first.stdout, "/usr/local/sbin:")
	lacks(t, first.stdout, "addon", u.root+"/bin")
	equal(t, u.inside("cat node_modules/addon", on)+", "+u.read("node_modules/addon"), "for the image, for the host")
	equal(t, u.inside("cat node_modules/addon", on, "--rw=node_modules"), "for the host")
}
