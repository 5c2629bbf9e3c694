package registry

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/hostpath"
)

const (
	askTimeout = 20 * time.Second
	// An answer is kept until the tool's settings change, or it is this old.
	answerLife  = 7 * 24 * time.Hour
	failureLife = 10 * time.Minute
)

// answer is what a tool said, without any credential.
type answer map[string]string

// tool is a package manager that can be asked for its settings.
type tool struct {
	name     string
	programs []string
	// variables are prefixes. With files they are all that the answer depends on.
	variables, files []string
	ask              func(q question) (answer, error)
}

// question runs one tool away from the workspace.
type question struct {
	ctx     context.Context
	program string
	// first come before the arguments of each run.
	first []string
	// base is the environment that any program gets, and settings the tool's own variables.
	base, settings []string
	scratch        string
}

func (q question) run(args ...string) (string, error) {
	command := exec.CommandContext(q.ctx, q.program, slices.Concat(q.first, args)...)
	command.Dir, command.Env, command.WaitDelay = hostpath.Nowhere(), slices.Concat(q.base, q.settings), time.Second
	out, err := command.Output()
	return string(out), err
}

type cached struct {
	Expires time.Time
	Answer  answer
}

// ask returns each tool's answer, by name.
func (l *learner) ask(ctx context.Context, tools []tool) map[string]answer {
	file := filepath.Join(l.CacheDir, "registries.1.json")
	cache := map[string]cached{}
	if data, err := hostpath.ReadFile(file, maxSettingsFile); err != nil || json.Unmarshal(data, &cache) != nil || cache == nil {
		cache = map[string]cached{}
	}
	maps.DeleteFunc(cache, func(_ string, entry cached) bool { return time.Now().After(entry.Expires) })

	dirs := l.Paths.SearchPath(os.Getenv("PATH"))
	keys, fresh := map[string]string{}, make([]*cached, len(tools))
	announce := sync.OnceFunc(l.Asking)
	var asking sync.WaitGroup
	for i, t := range tools {
		q := question{settings: l.variables(t.variables), scratch: l.CacheDir}
		for _, name := range t.programs {
			if q.program = l.Paths.Program(dirs, name); q.program != "" {
				break
			}
		}
		if q.program == "" || slices.ContainsFunc(t.files, l.tainted) {
			continue
		}
		keys[t.name] = fingerprint(q, t.files)
		if _, known := cache[keys[t.name]]; known {
			continue
		}
		announce()
		q.base = l.baseEnvironment(dirs)
		asking.Go(func() { fresh[i] = askOnce(ctx, t, q) })
	}
	asking.Wait()

	answers, changed := map[string]answer{}, false
	for i, t := range tools {
		if fresh[i] != nil {
			cache[keys[t.name]], changed = *fresh[i], true
		}
		answers[t.name] = cache[keys[t.name]].Answer
	}
	if changed && ctx.Err() == nil && os.MkdirAll(l.CacheDir, 0o700) == nil {
		if data, err := json.Marshal(cache); err == nil {
			_ = hostpath.WriteFile(file, data) // only a cache
		}
	}
	return answers
}

func askOnce(ctx context.Context, t tool, q question) *cached {
	var cancel context.CancelFunc
	q.ctx, cancel = context.WithTimeout(ctx, askTimeout)
	defer cancel()
	said, err := t.ask(q)
	if err != nil {
		return &cached{Expires: time.Now().Add(failureLife)}
	}
	for name, value := range said {
		said[name] = withoutCredentials(value)
	}
	return &cached{time.Now().Add(answerLife), said}
}

// tainted reports whether a settings file exists where a sandbox could have written it.
func (l *learner) tainted(path string) bool {
	if _, err := os.Lstat(path); err != nil {
		return false
	}
	_, err := l.Paths.Trusted(path)
	return err != nil && !os.IsNotExist(err)
}

func fingerprint(q question, files []string) string {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q", q.settings)
	for _, path := range append([]string{q.program}, files...) {
		if info, err := os.Stat(path); err == nil {
			fmt.Fprintln(sum, path, info.Size(), info.ModTime().UnixNano())
		}
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

// variables returns the host's variables that start with one of prefixes.
func (l *learner) variables(prefixes []string) []string {
	// Under `npm run`, the lower-case ones repeat the project's own .npmrc.
	underNpm := os.Getenv("npm_lifecycle_event") != "" || os.Getenv("npm_command") != ""
	entries := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return underNpm && strings.HasPrefix(entry, "npm_") ||
			!slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
	slices.Sort(entries)
	return entries
}

// baseEnvironment leaves out NODE_OPTIONS, PYTHONPATH and their kin, which can name code in a workspace.
func (l *learner) baseEnvironment(dirs []string) []string {
	env := []string{"HOME=" + l.Home, "PATH=" + hostpath.JoinList(dirs), "LC_ALL=C", "GOTOOLCHAIN=local", "COREPACK_ENABLE_NETWORK=0"}
	names := []string{"XDG_CONFIG_HOME", "XDG_DATA_HOME"}
	if runtime.GOOS == "windows" {
		env, names = append(env, "USERPROFILE="+l.Home), append(names, "APPDATA", "LOCALAPPDATA", "ProgramData", "ComSpec", "PATHEXT", "TEMP", "TMP")
	}
	for _, name := range append(names, l.Pass...) {
		if value := os.Getenv(name); value != "" && (!filepath.IsAbs(value) || !l.tainted(value)) {
			env = append(env, name+"="+value)
		}
	}
	return env
}
