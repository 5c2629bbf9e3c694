package main

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const (
	// engineTarget is the most that hutch may take, in multiples of Docker's time.
	engineTarget = 0.1
	// The large image has this many more files, of this size.
	fillerFiles, fillerSize = 50_000, 20 << 10
)

// withImage returns a project whose hutch and whose Docker both have a busybox image of that name, with some more files.
func withImage(ctx context.Context, l lab, name string, files int) (p project, remove func(), err error) {
	if p, err = l.newProject(ctx); err != nil {
		return p, nil, err
	}
	if _, err := p.time(ctx, []string{"docker", "ps"}); err != nil {
		return p, nil, fmt.Errorf("%w\nhint: it needs Docker and busybox-static: run `sudo .ci/engines go run ./bench`", err)
	}
	archive := p.output + ".tar"
	defer os.Remove(archive)
	if err := writeRoot(archive, files); err != nil {
		return p, nil, err
	}
	remove = func() {
		ctx := context.WithoutCancel(ctx)
		_, _ = p.time(ctx, []string{"docker", "rmi", name})
		_, _ = p.hutch(ctx, l, "image", "rm", name)
	}
	if _, err = p.time(ctx, []string{"docker", "import", archive, name}); err == nil {
		_, err = p.hutch(ctx, l, "image", "import", archive, name)
	}
	if err != nil {
		remove()
	}
	return p, remove, err
}

func writeRoot(path string, files int) error {
	busybox, err := os.ReadFile("/bin/busybox")
	if err != nil {
		return err
	}
	out, err := os.Create(path)
	if err != nil {
		return err
	}
	defer out.Close()
	archive := tar.NewWriter(out)
	add := func(name string, content []byte) {
		err = cmp.Or(err, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}))
		_, _ = archive.Write(content) // Close meets the same failure
	}
	add("bin/true", busybox)
	add("bin/false", busybox)
	filler := make([]byte, fillerSize)
	for i := range files {
		add(fmt.Sprintf("usr/share/%d/%d", i/100, i), filler)
	}
	return cmp.Or(err, archive.Close())
}

func benchImage(ctx context.Context, l lab) (missed error) {
	for i, size := range []string{"small", "large"} {
		name := "bench.test/" + size
		p, remove, err := withImage(ctx, l, name, i*fillerFiles)
		if err != nil {
			return err
		}
		defer remove()
		docker, dockerErr := p.series(ctx, "docker run, "+size, []string{"docker", "run", "--rm", "--network=none", name})
		hutch, err := p.series(ctx, "native:"+size, []string{l.program("hutch"), "run", "--backend=native:" + name, "--"})
		all := []*series{docker, hutch}
		if err = cmp.Or(dockerErr, err); err == nil {
			err = interleave(all, rounds, warmUps, blockRuns/2)
		}
		if err != nil {
			return err
		}
		missed = errors.Join(missed, report(all, docker, hutch, engineTarget))
	}
	return missed
}

func benchContainer(ctx context.Context, l lab) error {
	const name = "bench.test/small"
	p, remove, err := withImage(ctx, l, name, 0)
	if err != nil {
		return err
	}
	defer remove()
	sandbox := filepath.Base(l.dir)
	if _, err := p.hutch(ctx, l, "create", sandbox, "--backend=image:"+name); err != nil {
		return err
	}
	defer func() { _, _ = p.hutch(context.WithoutCancel(ctx), l, "rm", sandbox) }()
	if _, err := p.time(ctx, []string{"docker", "ps", "--quiet", "--latest", "--filter=status=running", "--filter=label=hutch.sandbox=" + sandbox}); err != nil {
		return err
	}
	container, _ := os.ReadFile(p.output)
	docker, dockerErr := p.series(ctx, "docker exec", []string{"docker", "exec", strings.TrimSpace(string(container))})
	hutch, err := p.series(ctx, "hutch exec", []string{l.program("hutch"), "exec", sandbox, "--"})
	all := []*series{docker, hutch}
	if err = cmp.Or(dockerErr, err); err == nil {
		err = interleave(all, rounds, warmUps, blockRuns)
	}
	if err != nil {
		return err
	}
	return report(all, docker, hutch, engineTarget)
}
