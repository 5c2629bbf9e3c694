package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

const (
	rootBenchmark = "root"
	// rootTarget is in multiples of crun's time.
	rootTarget = 1.5
)

func benchRoot(ctx context.Context, l lab) error {
	p, err := l.newProject(ctx)
	if err != nil {
		return err
	}
	if _, err := p.hutch(ctx, l, "run", "--", "grep", "-q", "/hutch-[0-9]*-", "/proc/self/cgroup"); err != nil {
		return errors.Join(errors.New("hutch makes no cgroup here, so its limits are not on"), err)
	}
	// crun refuses both versions of cgroups at once. These mounts are the benchmark's own.
	if _, err := p.time(ctx, []string{"sh", "-c", "! mountpoint -q $0 || mount -t tmpfs none $0", "/sys/fs/cgroup/unified"}); err != nil {
		return err
	}
	cgroup, remove, err := cgroupBeneathOwn("crun-" + filepath.Base(l.dir))
	if err != nil {
		return err
	}
	defer remove()
	peer, err := crunSeries(ctx, l, cgroup)
	if err != nil {
		return err
	}
	hutch, err := p.series(ctx, "hutch", []string{l.program("hutch"), "run", "--"})
	if err != nil {
		return err
	}
	all := []*series{peer, hutch}
	if err := interleave(all, rounds, warmUps, blockRuns); err != nil {
		return err
	}
	return report(all, peer, hutch, rootTarget)
}

// crunSeries runs what `crun spec` writes, on the host's /usr and under hutch's default limits.
func crunSeries(ctx context.Context, l lab, cgroup string) (*series, error) {
	p, err := l.newProject(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := p.time(ctx, []string{"sh", "-ec", "crun spec; mkdir rootfs; ln -s usr/bin usr/lib usr/lib64 rootfs"}); err != nil {
		return nil, fmt.Errorf("%w\nhint: install crun, which is the baseline", err)
	}
	type object = map[string]any
	var spec struct {
		Version  string   `json:"ociVersion"`
		Hostname string   `json:"hostname"`
		Root     object   `json:"root"`
		Process  object   `json:"process"`
		Linux    object   `json:"linux"`
		Mounts   []object `json:"mounts"`
	}
	file := filepath.Join(p.dir, "config.json")
	text, _ := os.ReadFile(file)
	if err := json.Unmarshal(text, &spec); err != nil {
		return nil, err
	}
	spec.Mounts = append(spec.Mounts, object{"destination": "/usr", "source": "/usr", "type": "bind", "options": []string{"rbind", "ro"}})
	spec.Process["terminal"], spec.Linux["cgroupsPath"] = false, cgroup
	spec.Linux["resources"] = object{"memory": object{"limit": 8 << 30}, "pids": object{"limit": 4096}, "cpu": object{"quota": 400_000, "period": 100_000}}
	choose := func(program string) error {
		spec.Process["args"] = []string{program}
		text, _ := json.Marshal(spec)
		return os.WriteFile(file, text, 0o600)
	}
	once := func() (time.Duration, error) {
		return p.time(ctx, []string{"crun", "--root", filepath.Join(p.dir, "state"), "--cgroup-manager", "cgroupfs", "run", "bench"})
	}
	if err := choose("false"); err != nil {
		return nil, err
	}
	if _, err := once(); !errors.As(err, new(*exec.ExitError)) {
		return nil, errors.Join(errors.New("crun does not pass on the status of `false`"), err)
	}
	return &series{name: "crun", once: once}, choose("true")
}

// cgroupBeneathOwn returns one path that is beneath this process in every hierarchy, since crun takes only one.
// remove takes away the parents that crun has had to make.
func cgroupBeneathOwn(name string) (path string, remove func(), err error) {
	text, err := os.ReadFile("/proc/self/cgroup")
	deepest, own := "/", map[string]string{}
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if own[strings.TrimPrefix(fields[1], "name=")] = fields[2]; len(fields[2]) > len(deepest) {
			deepest = fields[2]
		}
	}
	if unified, has := own[""]; has && len(own) > 1 {
		own["unified"] = unified
	}
	path = filepath.Join(deepest, name)
	var missing []string
	for hierarchy, at := range own {
		if !strings.HasPrefix(path, strings.TrimSuffix(at, "/")+"/") {
			return "", nil, fmt.Errorf("no cgroup is beneath both %s and %s\nhint: run this in cgroups that have the same path", at, deepest)
		}
		for dir := path; dir != at; dir = filepath.Dir(dir) {
			if _, err := os.Stat(filepath.Join("/sys/fs/cgroup", hierarchy, dir)); err != nil {
				missing = append(missing, filepath.Join("/sys/fs/cgroup", hierarchy, dir))
			}
		}
	}
	return path, func() {
		for _, dir := range missing {
			os.Remove(dir)
		}
	}, err
}
