package container

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/mount"
)

const (
	// guestPath is at the top, where no folder above it could be renamed.
	guestPath = "/.hutch"
	pinsDir   = mount.CoverDir + "/pins"
	// guestThreads are added to the pids limit, which the guest is under too.
	guestThreads = 32
)

// The labels of a container.
const (
	labelSandbox  = "hutch.sandbox"
	labelKey      = "hutch.key"
	labelOwner    = "hutch.owner"
	labelImage    = "hutch.image"
	labelSettings = "hutch.settings"
)

// rootCapabilities are all that root has inside.
var rootCapabilities = []string{"CHOWN", "DAC_OVERRIDE", "FOWNER", "SETUID", "SETGID"}

// engineFiles are those of /etc that an engine mounts by itself.
var engineFiles = []string{"/etc/hosts", "/etc/hostname", "/etc/resolv.conf"}

// layout is a plan's mounts, as an engine can make them.
type layout struct {
	// binds have a Source on the host, and Memory mounts none.
	binds, memory []backend.Mount
	orders        orders
	// covers is the host's side of mount.CoverDir.
	covers string
}

// layOut also makes the mount points in hutch's own folders, which an engine would make as root.
func layOut(plan backend.Plan, pinInPlace bool) (l layout, err error) {
	covers := filepath.Join(plan.Owner.Dir, "cover")
	l.covers = covers
	l.binds = []backend.Mount{
		{Kind: backend.Private, Source: filepath.Join(plan.Owner.Dir, "guest"), Target: guestPath},
		{Kind: backend.Private, Source: covers, Target: mount.CoverDir},
	}
	l.memory = []backend.Mount{{Kind: backend.Memory, Target: link.GuestDir}}
	err = errors.Join(os.MkdirAll(covers+"/folder", 0o755), os.WriteFile(covers+"/file", nil, 0o644), os.Chmod(covers+"/folder", 0o755), os.Chmod(covers+"/file", 0o644))
	for _, m := range plan.Mounts {
		if err == nil {
			err = l.add(m)
		}
		if err != nil {
			return l, fmt.Errorf("put %s in the sandbox: %w", m.Target, err)
		}
	}
	pins := l.ancestors()
	if pinInPlace {
		// A runtime with a kernel of its own knows a folder only by the mount that it was reached through.
		l.binds, pins = append(l.binds, pins...), nil
	}
	for _, m := range l.binds {
		l.orders.Binds = append(l.orders.Binds, orderedBind{m.Target, m.Writable})
		if m.Writable && !slices.ContainsFunc(l.orders.Shared, func(dir string) bool { return hostpath.Within(m.Target, dir) }) {
			l.orders.Shared = append(l.orders.Shared, m.Target)
		}
	}
	return l, l.pin(pins)
}

// holder returns the mount that a path inside is in, and where the path is on the host, if it is there.
func (l *layout) holder(target string) (holder backend.Mount, onHost string) {
	for _, m := range slices.Concat(l.binds, l.memory) {
		if hostpath.Within(target, m.Target) && len(m.Target) >= len(holder.Target) {
			holder = m
		}
	}
	if holder.Source != "" {
		onHost = filepath.Join(holder.Source, strings.TrimPrefix(target, holder.Target))
	}
	return holder, onHost
}

func (l *layout) add(m backend.Mount) error {
	if !utf8.ValidString(m.Source+m.Target) || strings.ContainsAny(m.Source+m.Target, "\r\n") {
		return hint.Wrap(errors.New("an engine cannot take that name"), "rename it, or use --backend native:IMAGE")
	}
	holder, onHost := l.holder(m.Target)
	switch m.Kind {
	case backend.Symlink:
		l.orders.Links = append(l.orders.Links, link.Symlink{Text: m.Source, At: m.Target})
		return nil
	case backend.GuestFile:
		if !slices.Contains(engineFiles, m.Target) {
			l.orders.Links = append(l.orders.Links, link.Symlink{Text: filepath.Join(link.GuestDir, m.Source), At: m.Target})
		}
		return nil
	case backend.Memory:
		l.memory = append(l.memory, m)
		return makePoint(holder, onHost, true)
	case backend.Overlay:
		m.Kind, m.Source = backend.Private, filepath.Join(m.Layer, "upper")
	case backend.Hide, backend.Seal:
		info, err := os.Lstat(onHost)
		if err != nil {
			return nil // it went away since the plan was made
		}
		if info.Mode()&os.ModeSymlink != 0 {
			return hint.Wrap(errors.New("an engine cannot cover a link"), "remove it, share it with --ro, or use --backend native:IMAGE")
		}
		if m.Source = onHost; m.Kind == backend.Hide {
			m.Source = filepath.Join(l.covers, map[bool]string{false: "file", true: "folder"}[info.IsDir()])
		}
	}
	info, err := os.Stat(m.Source)
	if err == nil && m.Kind == backend.Private && info.IsDir() {
		err = os.Chmod(m.Source, 0o755) // the project may lie in it, and --user name another account
	}
	if err == nil && holder.Target != m.Target {
		err = makePoint(holder, onHost, info.IsDir())
	}
	// An engine takes one mount for each place.
	l.binds = append(slices.DeleteFunc(l.binds, func(old backend.Mount) bool { return old.Target == m.Target }), m)
	return err
}

func makePoint(holder backend.Mount, onHost string, dir bool) error {
	if _, err := os.Lstat(onHost); err != nil && holder.Kind != backend.Private && onHost != "" {
		return fmt.Errorf("that would need a new mount point in %s", holder.Target)
	}
	if holder.Kind != backend.Private {
		return nil
	}
	return createBeneath(holder.Source, strings.TrimPrefix(onHost, holder.Source), dir)
}

// ancestors returns the writable folders above each cover, which must not be renamed, as mounts of themselves.
func (l *layout) ancestors() (dirs []backend.Mount) {
	for _, m := range l.binds {
		for dir := filepath.Dir(m.Target); ; dir = filepath.Dir(dir) {
			holder, onHost := l.holder(dir)
			if holder.Kind != backend.Shared || !holder.Writable || holder.Target == dir {
				break
			}
			if same := (backend.Mount{Kind: backend.Shared, Source: onHost, Target: dir, Writable: true}); !slices.Contains(dirs, same) {
				dirs = append(dirs, same)
			}
		}
	}
	return dirs
}

// pin mounts each folder out of the way, with an empty one on top, as the native backend does.
// An engine takes two mounts at one place only if the second goes through a link.
func (l *layout) pin(dirs []backend.Mount) error {
	covers := l.covers
	for i, dir := range dirs {
		name := strconv.Itoa(i)
		err := errors.Join(os.MkdirAll(covers+"/pins/"+name, 0o755), os.MkdirAll(covers+"/pins/over", 0o755))
		if linkErr := os.Symlink("../"+name, covers+"/pins/over/"+name); err != nil || linkErr != nil && !os.IsExist(linkErr) {
			return cmp.Or(err, linkErr)
		}
		l.binds = append(l.binds, backend.Mount{Kind: backend.Seal, Source: dir.Source, Target: pinsDir + "/" + name},
			backend.Mount{Kind: backend.Hide, Source: covers + "/folder", Target: pinsDir + "/over/" + name})
		l.orders.Empty = append(l.orders.Empty, pinsDir+"/"+name)
	}
	return nil
}

// mountFlag quotes as the engines parse: one line of CSV.
func mountFlag(fields ...string) string {
	var line strings.Builder
	out := csv.NewWriter(&line)
	_ = out.Write(fields)
	out.Flush()
	return "--mount=" + strings.TrimSuffix(line.String(), "\n")
}

func bindFlag(m backend.Mount) string {
	fields := []string{"type=bind", "source=" + m.Source, "target=" + m.Target}
	if !m.Writable {
		fields = append(fields, "readonly")
	}
	return mountFlag(fields...)
}

// common are the flags of every container that hutch starts. An engine's log would hold all that crosses the link.
func (m managed) common() []string {
	flags := []string{
		"--pull=never", "--cap-drop=ALL", "--user=0:0", "--workdir=/", "--entrypoint=" + guestPath, "--log-driver=none",
		"--no-healthcheck", "--init=false", "--security-opt=no-new-privileges", "--security-opt=label=disable", "--env=GOMAXPROCS=1",
	}
	if m.engine.Name == engine.Podman {
		return append(flags, "--http-proxy=false", "--detach-keys=", "--systemd=false", "--image-volume=ignore", "--passwd=false")
	}
	return append(flags, "--userns=host")
}

// arguments returns the flags that make a container what it is, and those that only size it.
func (m managed) arguments(plan backend.Plan, l layout) (settings, sizes []string) {
	settings = append(m.common(), "--network=none", "--interactive", "--hostname="+plan.Hostname, "--add-host="+plan.Hostname+":127.0.0.1", "--ipc=private",
		"--sysctl=net.ipv4.ip_unprivileged_port_start=0")
	for _, capability := range rootCapabilities {
		settings = append(settings, "--cap-add="+capability)
	}
	if m.engine.Name == engine.Podman && m.engine.Rootless {
		settings = append(settings, "--userns=keep-id")
	}
	if m.request.Runtime != "" {
		settings = append(settings, "--runtime="+m.request.Runtime)
	}
	for _, bind := range l.binds {
		settings = append(settings, bindFlag(bind))
	}
	for _, folder := range l.memory {
		mode := map[bool]string{false: "755", true: "1777"}[folder.Writable]
		flag := fmt.Sprintf("--tmpfs=%s:rw,exec,nosuid,nodev,mode=%s,size=%d", folder.Target, mode, cmp.Or(folder.Size, 64<<20))
		if sizes = append(sizes, flag); folder.Size == 0 {
			settings = append(settings, "--label=hutch.memory="+folder.Target)
		}
	}
	return settings, append(sizes, limitFlags(m.engine, backend.Limits{}, plan.Limits)...)
}

// limitFlags has only those that differ, since an older Podman cannot change all of them.
func limitFlags(e *engine.Engine, from, to backend.Limits) (flags []string) {
	if e.CapsMemory && to.Memory != from.Memory {
		flags = append(flags, fmt.Sprint("--memory=", to.Memory), fmt.Sprint("--memory-swap=", to.Memory))
	}
	if e.CapsMemory && to.Pids != from.Pids {
		flags = append(flags, fmt.Sprint("--pids-limit=", to.Pids+guestThreads))
	}
	if e.CapsMemory && e.CapsCPU && to.CPUs != from.CPUs {
		flags = append(flags, fmt.Sprintf("--cpus=%.2f", min(to.CPUs, float64(e.CPUs))))
	}
	return flags
}
