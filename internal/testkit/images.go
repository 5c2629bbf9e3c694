package testkit

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/crypto/bcrypt"
)

// File is an entry of a layer. A name that ends in a slash is a folder's.
type File struct {
	Name, Content string
	// Symlink and Link make it one of those. Mode is 755 if it is 0.
	Symlink, Link string
	Mode          int64
	Attributes    map[string]string
}

// Tar returns an archive of files.
func Tar(t testing.TB, files ...File) []byte {
	t.Helper()
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, f := range files {
		header := &tar.Header{Name: f.Name, Mode: cmp.Or(f.Mode, 0o755), Size: int64(len(f.Content)), Linkname: f.Symlink + f.Link, ModTime: time.Unix(1e9, 0), PAXRecords: map[string]string{}}
		if f.Symlink != "" {
			header.Typeflag = tar.TypeSymlink
		} else if f.Link != "" {
			header.Typeflag = tar.TypeLink
		}
		for name, value := range f.Attributes {
			header.PAXRecords["SCHILY.xattr."+name] = value
		}
		Check(t, archive.WriteHeader(header))
		_, err := archive.Write([]byte(f.Content))
		Check(t, err)
	}
	Check(t, archive.Close())
	return out.Bytes()
}

// Busybox returns a layer that is a small system, with the accounts root and app.
func Busybox(t testing.TB) []byte {
	t.Helper()
	const program = "/bin/busybox"
	if !isStatic(program) {
		Missing(t, "a static "+program+"; install busybox-static")
	}
	Static(t)
	applets, err := exec.Command(program, "--list").Output()
	Check(t, err)
	files := []File{
		{Name: "bin/"}, {Name: "bin/busybox", Content: Read(t, program)}, {Name: "usr/"}, {Name: "etc/"},
		{Name: "etc/passwd", Mode: 0o644, Content: "root:x:0:0::/root:/bin/sh\napp:x:1234:4321::/:/bin/sh\n"},
		{Name: "etc/group", Mode: 0o644, Content: "root:x:0:\napps:x:4321:\n"},
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			files = append(files, File{Name: "bin/" + applet, Symlink: "busybox"})
		}
	}
	return Tar(t, files...)
}

// Image returns one for this machine.
func Image(t testing.TB, config v1.Config, layers ...[]byte) v1.Image {
	t.Helper()
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	Check(t, err)
	for _, data := range layers {
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil })
		Check(t, err)
		image, err = mutate.AppendLayers(image, layer)
		Check(t, err)
	}
	return image
}

// Registry is a real one on loopback.
type Registry struct {
	t testing.TB
	// Host has its port, and Dir is where it keeps the blobs.
	Host, Dir string
	login     authn.Authenticator
}

// RegistryUser and RegistryPassword open a private Registry.
const RegistryUser, RegistryPassword = "ada", "made-up-password"

// ServeRegistry starts one that lasts as long as the test.
func ServeRegistry(t testing.TB, private bool) *Registry {
	t.Helper()
	program := Require(t, "/usr/bin/docker-registry", "install docker-registry")
	r := &Registry{t: t, Host: FreeAddress(t), Dir: TempDir(t), login: authn.Anonymous}
	settings := fmt.Sprintf("version: 0.1\nstorage: {filesystem: {rootdirectory: %q}}\nhttp: {addr: %q}\n", r.Dir, r.Host)
	if private {
		hash, err := bcrypt.GenerateFromPassword([]byte(RegistryPassword), bcrypt.MinCost)
		Check(t, err)
		settings += fmt.Sprintf("auth: {htpasswd: {realm: test, path: %q}}\n", Write(t, r.Dir+"/logins", RegistryUser+":"+string(hash)+"\n"))
		r.login = &authn.Basic{Username: RegistryUser, Password: RegistryPassword}
	}
	server := exec.Command(program, "serve", Write(t, r.Dir+"/settings.yml", settings))
	Check(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	Eventually(t, "the registry listens", func() bool {
		conn, err := net.Dial("tcp", r.Host)
		return err == nil && conn.Close() == nil
	})
	return r
}

// Push returns the reference of an image or an index.
func (r *Registry) Push(repository string, image remote.Taggable) string {
	r.t.Helper()
	ref, err := name.ParseReference(r.Host + "/" + repository)
	Check(r.t, err)
	Check(r.t, remote.Push(ref, image, remote.WithAuth(r.login)))
	return ref.String()
}

// Engine is the Docker or the Podman that hutch would find.
type Engine struct {
	t             testing.TB
	Name, Program string
	// Env is what leads to it.
	Env []string
}

// RequireEngine takes Docker, unless SANDBOX_CLI asks for Podman.
func RequireEngine(t testing.TB) Engine {
	t.Helper()
	e := Engine{t: t, Name: cmp.Or(os.Getenv("SANDBOX_CLI"), "docker")}
	const install = "install docker.io and podman, and run the tests as `sudo .ci/engines go test ./...`"
	e.Program, e.Env = Require(t, e.Name, install), []string{"SANDBOX_CLI=" + e.Name, "DOCKER_HOST=" + os.Getenv("DOCKER_HOST")}
	if e.command("ps").Run() != nil {
		Missing(t, "a running "+e.Name+"; "+install)
	}
	Static(t)
	return e
}

func (e Engine) command(args ...string) *exec.Cmd {
	command := exec.Command(e.Program, args...)
	command.Env = realEnv
	return command
}

// Do requires a command of the engine's to succeed, and returns what it printed.
func (e Engine) Do(args ...string) string {
	e.t.Helper()
	var stderr bytes.Buffer
	command := e.command(args...)
	command.Stderr = &stderr
	out, err := command.Output()
	if err != nil {
		e.t.Fatalf("%s %q: %v: %s", e.Name, args, err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// Load gives the engine a busybox image, until the test ends, and returns its name.
func (e Engine) Load() string { return e.load(Busybox(e.t)) }

// Default returns the start of a command that runs in a container with the engine's own protections, and no others.
// It has the host's programs, and this user. flags give it more.
func (e Engine) Default(flags ...string) []string {
	image := e.load(Tar(e.t, File{Name: "bin", Symlink: "usr/bin"}, File{Name: "lib", Symlink: "usr/lib"}, File{Name: "lib64", Symlink: "usr/lib64"},
		File{Name: "tmp/", Mode: 0o1777}, File{Name: "var/"}, File{Name: "var/tmp/", Mode: 0o1777}, File{Name: "etc/"},
		File{Name: "etc/passwd", Mode: 0o644, Content: fmt.Sprintf("ada:x:%d:%d::/home/ada:/bin/sh\n", os.Getuid(), os.Getgid())}))
	return slices.Concat([]string{"run", "--rm", "--network=none", fmt.Sprintf("--user=%d:%d", os.Getuid(), os.Getgid()), "--volume=/usr:/usr:ro"}, flags, []string{image})
}

func (e Engine) load(root []byte) string {
	e.t.Helper()
	tag := "images.test/" + strings.ToLower(rand.Text()) + ":1"
	e.Do("import", Write(e.t, TempDir(e.t)+"/root.tar", string(root)), tag)
	e.t.Cleanup(func() { _ = e.command("rmi", tag).Run() })
	return tag
}

// Container starts one of the user's own, until the test ends, and returns its name.
func (e Engine) Container(flags ...string) string {
	e.t.Helper()
	container, image := "own-"+strings.ToLower(rand.Text()[:8]), e.Load()
	e.Do(slices.Concat([]string{"run", "--detach", "--network=none", "--stop-timeout=0", "--name=" + container}, flags, []string{image, "/bin/sleep", "3600"})...)
	e.t.Cleanup(func() { _ = e.command("rm", "--force", container).Run() })
	return container
}
