// Package engine finds Docker or Podman and drives it through its own program, so that the user's contexts and logins apply.
package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

// The engines, and the variable that chooses one.
const (
	Docker = "docker"
	Podman = "podman"
	Chosen = "SANDBOX_CLI"
)

// Variables say which engine answers.
var Variables = []string{
	Chosen, "DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY", "CONTAINER_HOST", "CONTAINER_CONNECTION",
}

const (
	// Patience is how long an engine may take over anything but moving an image.
	Patience = 30 * time.Second
	// maxOutput bounds what is read of an answer, and maxComplaint of an error.
	maxOutput, maxComplaint = 8 << 20, 8 << 10
)

// Address is all that it takes to reach an engine again, from another process.
type Address struct {
	// Name is Docker or Podman.
	Name    string `json:"name"`
	Program string `json:"program"`
	// Env holds those of Variables that are set, and a PATH that no sandbox can write.
	Env []string `json:"env"`
}

// Engine is one that has answered.
type Engine struct {
	Address
	Info
}

// ErrNone means that no engine's program is installed.
var ErrNone = errors.New("neither docker nor podman is installed")

// Find returns the first engine that answers. If none does, the error is that of the first.
func Find(ctx context.Context, paths hostpath.Resolver) (*Engine, error) {
	dirs := paths.SearchPath(os.Getenv("PATH"))
	env, names := []string{"PATH=" + hostpath.JoinList(dirs)}, []string{Docker, Podman}
	for _, name := range Variables {
		if value := os.Getenv(name); value != "" {
			env = append(env, name+"="+value)
		}
	}
	first := hint.Wrap(ErrNone, "install Podman or Docker; --backend native:IMAGE runs an image without either")
	if chosen := os.Getenv(Chosen); chosen != "" {
		if !slices.Contains(names, chosen) {
			return nil, hint.Wrap(fmt.Errorf("%s cannot be %.40q", Chosen, chosen), "it takes docker or podman")
		}
		names, first = []string{chosen}, hint.Wrap(fmt.Errorf("%s asks for %s, which is not on PATH", Chosen, chosen), "install it, or unset "+Chosen)
	}
	if len(names) > 1 && os.Getenv("DOCKER_HOST")+os.Getenv("DOCKER_CONTEXT") != "" && paths.Program(dirs, Docker) != "" {
		names = names[:1] // the user has said which they mean
	}
	tried := false
	for _, name := range names {
		e := &Engine{Address: Address{name, paths.Program(dirs, name), env}}
		if e.Program == "" {
			continue
		}
		err := e.readInfo(ctx)
		if err == nil {
			return e, nil
		}
		if !tried {
			first, tried = err, true
		}
	}
	return nil, first
}

// Command returns the engine's program, in a group of its own so that Ctrl-C reaches only hutch.
func (a Address) Command(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, a.Program, args...)
	command.Dir, command.WaitDelay, command.SysProcAttr = hostpath.Nowhere(), time.Second, ownGroup()
	command.Env = append(slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(Variables, name)
	}), a.Env...)
	return command
}

// Run waits for a command, however long it takes.
func (a Address) Run(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	command, complaint := a.Command(ctx, args...), new(Tail)
	command.Stdin, command.Stdout, command.Stderr = stdin, stdout, complaint
	if err := command.Run(); err != nil {
		return cmp.Or(context.Cause(ctx), a.Explain(cmp.Or(complaint.String(), err.Error())))
	}
	return nil
}

// Output returns what a short command prints.
func (a Address) Output(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, Patience, hint.Wrap(fmt.Errorf("%s did not answer within %v", a.Name, Patience), a.restartHint()))
	defer cancel()
	out := Tail{Most: maxOutput}
	err := a.Run(ctx, nil, &out, args...)
	return out.String(), err
}

// Tail keeps the end of what is written to it. It is safe for concurrent use.
type Tail struct {
	// Most is a few kilobytes if it is 0.
	Most int
	mu   sync.Mutex
	kept []byte
}

func (t *Tail) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept = append(t.kept, data...)
	t.kept = t.kept[max(len(t.kept)-cmp.Or(t.Most, maxComplaint), 0):]
	return len(data), nil
}

// Bytes returns it exactly.
func (t *Tail) Bytes() []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	return bytes.Clone(t.kept)
}

func (t *Tail) String() string { return string(bytes.TrimSpace(t.Bytes())) }

// Build says how to build an image.
type Build struct {
	// Dir is the context, and File the recipe if it is not Dir's own.
	Dir, File string
	// Args hold NAME=VALUE. Network is for its RUN steps.
	Args    []string
	Network string
	// Log, if set, is given the engine's output.
	Log io.Writer
}

// Build makes an image with a tag.
func (a Address) Build(ctx context.Context, tag string, b Build) error {
	dir, dirErr := filepath.Abs(b.Dir)
	file, fileErr := filepath.Abs(b.File)
	if err := cmp.Or(dirErr, fileErr); err != nil {
		return err
	}
	args := []string{"build", "--force-rm", "--tag=" + tag}
	if b.File != "" {
		args = append(args, "--file="+file)
	}
	if b.Network != "" {
		args = append(args, "--network="+b.Network)
	}
	for _, arg := range b.Args {
		args = append(args, "--build-arg="+arg)
	}
	command, end := a.Command(ctx, append(args, dir)...), new(Tail)
	if command.Stdout = end; b.Log != nil {
		command.Stdout = io.MultiWriter(end, b.Log)
	}
	if command.Stderr = command.Stdout; command.Run() != nil {
		return cmp.Or(context.Cause(ctx), a.explain(end.String(), "check the recipe; FROM finds only the engine's images and a registry's, not those of `hutch image ls`"))
	}
	return nil
}
