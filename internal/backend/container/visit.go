package container

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/govern"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/program"
)

// Visitor is container:NAME. It runs commands in a container of the user's own, and never stops, changes or removes it.
type Visitor struct{ unopened }

// Enforces only that real secrets stay outside.
func (Visitor) Enforces() backend.Promises { return backend.Promises{Secrets: true} }

type visited struct {
	Visitor
	engine    *engine.Engine
	container engine.Container
	request   backend.Request
	// folder is in memory, so that the container's own files stay as they are.
	folder string
}

// Open implements backend.Opener.
func (Visitor) Open(ctx context.Context, request backend.Request) (backend.Opened, error) {
	e, err := findEngine(ctx, request)
	if err != nil {
		return nil, err
	}
	found, has, err := e.Container(ctx, request.Name)
	switch name := hint.ShellWord(request.Name); {
	case err != nil:
		return nil, err
	case !has:
		return nil, hint.Because(hint.NotFound, fmt.Errorf("%s has no container %.200q", e.Name, request.Name), "`"+e.Name+" ps` lists them; image:IMAGE makes a new one")
	case found.Config.Labels[labelKey] != "":
		return nil, hint.Wrap(fmt.Errorf("%s is a sandbox of hutch's", name), "use `hutch exec`")
	case found.State.Paused:
		return nil, hint.Wrap(fmt.Errorf("the container %s is paused", name), fmt.Sprintf("run `%s unpause %s`", e.Name, name))
	case !found.State.Running:
		return nil, hint.Wrap(fmt.Errorf("the container %s is not running", name), fmt.Sprintf("run `%s start %s`", e.Name, name))
	}
	return visited{engine: e, container: found, request: request, folder: "/dev/shm/.hutch-" + rand.Text()[:12]}, nil
}

func (visited) Close() error { return nil }

func (v visited) Interior() backend.Interior {
	in := backend.Interior{Settings: settingsOf(v.container.Config), GuestDir: v.folder, Shows: map[string]string{}}
	for _, m := range v.container.Mounts {
		if m.Type == "bind" {
			in.Shows[sourceOnHost(runtime.GOOS, m.Source)] = m.Destination
		}
	}
	return in
}

// sourceOnHost undoes the name that Docker Desktop's virtual machine may have for a folder of the host's.
func sourceOnHost(system, source string) string {
	for _, shared := range []string{"/host_mnt/", "/run/desktop/mnt/host/"} {
		rest, has := strings.CutPrefix(source, shared)
		if drive, within, _ := strings.Cut(rest, "/"); has && system == "windows" && len(drive) == 1 {
			return strings.ToUpper(drive) + ":" + strings.ReplaceAll(path.Clean("/"+within), "/", `\`)
		}
		if has && system == "darwin" {
			return path.Clean("/" + rest)
		}
	}
	return filepath.Clean(source)
}

func (v visited) Caveats(backend.Plan) []string {
	return []string{fmt.Sprintf("the files, network and limits are those of the container %s: nothing is masked, git directories are not protected, and no host is refused; "+
		"a stand-in works only through HTTPS_PROXY", v.request.Name)}
}

// lendScript puts $2 bytes of its input in a file named $1, prints the path, and removes the file when its input ends.
// /dev comes first, since it is in memory.
const lendScript = `for dir in /dev /tmp /var/tmp /run; do
	file=$dir/$1
	if (head -c "$2" /dev/zero >"$file" && echo >"$file" && chmod 755 "$file" && "$file") 2>/dev/null; then
		head -c "$2" >"$file" && echo "$file" && read -r _
		exec rm -f "$file"
	fi
	rm -f "$file" 2>/dev/null
done
echo "no folder in it can hold a program" >&2
exit 1`

func (v visited) exec(user string, args ...string) (*piped, error) {
	flags := []string{"exec", "--interactive", "--env=GOMAXPROCS=1"}
	if user != "" {
		flags = append(flags, "--user="+user)
	}
	if v.engine.Name == engine.Podman {
		flags = append(flags, "--detach-keys=")
	}
	return startPiped(v.engine.Address, slices.Concat(flags, []string{v.container.ID}, args)...)
}

func (v visited) Start(ctx context.Context, plan backend.Plan) (backend.Wall, error) {
	binary, err := program.Open(plan.Program, v.engine.Arch)
	if err != nil {
		return nil, err
	}
	defer binary.Close()
	info, err := binary.Stat()
	if err != nil {
		return nil, err
	}
	lender, err := v.exec("0", "sh", "-c", lendScript, "sh", path.Base(v.folder), strconv.FormatInt(info.Size(), 10))
	if err != nil {
		return nil, err
	}
	defer lender.end()
	defer context.AfterFunc(ctx, lender.hangUp)()
	go func() { _, _ = io.Copy(lender, binary) }()
	line, _ := bufio.NewReader(io.LimitReader(lender, 1024)).ReadString('\n')
	if !strings.HasSuffix(line, path.Base(v.folder)+"\n") {
		return nil, cmp.Or(context.Cause(ctx), hint.Wrap(fmt.Errorf("put hutch in the container: %s", v.engine.Explain(line+lender.complaint()).Error()),
			"it needs sh, head, chmod and rm, and a /dev or a /tmp that root can write"))
	}
	guest, err := v.exec(v.request.User, strings.TrimSpace(line), Entry, roleVisitor, v.folder)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, guest.hangUp)()
	if err := link.NewChannel(guest).AwaitReply(); err != nil {
		defer guest.end()
		return nil, cmp.Or(context.Cause(ctx), v.engine.Explain(guest.complaint()))
	}
	w := &visit{engine: v.engine.Address, guest: guest}
	w.Governor = govern.New(plan, &w.remote, nil)
	return w, nil
}

// visit is a guest in another's container. Only what it has started is ever listed, frozen or ended.
type visit struct {
	*govern.Governor
	remote govern.Remote
	engine engine.Address
	guest  *piped
}

func (w *visit) UseLink(l *link.Link)      { w.remote.UseLink(l) }
func (w *visit) Transport() link.Transport { return link.Transport{Stream: w.guest} }
func (w *visit) LastWords() string         { return w.guest.lastWords(w.engine) }

func (w *visit) Close() error {
	w.guest.end()
	return nil
}
