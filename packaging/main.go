// Command packaging builds a release: an archive for each system, a .deb for each Linux, and their checksums.
// Run it in the root of a clone, as `go run ./packaging`.
package main

import (
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var everyTarget = []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64", "windows/amd64", "windows/arm64"}

func main() {
	out := flag.String("o", "dist", "write to this `folder`")
	targets := flag.String("targets", strings.Join(everyTarget, ","), "build for these `systems`")
	trim := flag.Bool("trimpath", true, "leave this machine's paths out of the programs; without it, they share the build cache with tests")
	flag.Parse()
	if err := release(*out, strings.Split(*targets, ","), *trim); err != nil {
		fmt.Fprintln(os.Stderr, "packaging:", err)
		os.Exit(1)
	}
}

func release(out string, targets []string, trim bool) error {
	for _, name := range slices.Concat(targets, flag.Args()) {
		if !slices.Contains(everyTarget, name) || flag.NArg() > 0 {
			return fmt.Errorf("-targets takes some of %s, with commas between them", strings.Join(everyTarget, ", "))
		}
	}
	if _, err := os.Stat(unitFile); err != nil {
		return errors.New("run this in the root of a clone")
	}
	scratch, err := os.MkdirTemp("", "hutch-release-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	// Nothing is written until all is built: a new file in the clone would mark the later builds as dirty.
	var builds []*build
	for _, name := range targets {
		fmt.Fprintln(os.Stderr, "building", name)
		system, arch, _ := strings.Cut(name, "/")
		b := &build{system: system, arch: arch, scratch: scratch, trim: trim}
		if err := b.compile(); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		builds = append(builds, b)
	}
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	var sums []byte
	for _, b := range builds {
		packages, err := b.pack()
		if err != nil {
			return fmt.Errorf("%s/%s: %w", b.system, b.arch, err)
		}
		for _, p := range packages {
			if err := os.WriteFile(filepath.Join(out, p.name), p.data, p.mode); err != nil {
				return err
			}
			sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(p.data), p.name)
			fmt.Println(filepath.Join(out, p.name))
		}
	}
	return os.WriteFile(filepath.Join(out, "SHA256SUMS"), sums, 0o644)
}
