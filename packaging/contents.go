package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hutch/hutch/internal/manual"
)

const unitFile = "packaging/hutchd.service"

type file struct {
	name string
	mode fs.FileMode
	data []byte
}

func plain(name string, data []byte) file { return file{name, 0o644, data} }

// contents is what every package has, by its path beneath a prefix such as /usr or ~/.local.
func (b *build) contents() (files []file, err error) {
	add := func(name string, mode fs.FileMode, from string) {
		data, readErr := os.ReadFile(from)
		files, err = append(files, file{name, mode, data}), errors.Join(err, readErr)
	}
	for _, program := range b.programs {
		add("bin/"+filepath.Base(program), 0o755, program)
	}
	add("share/doc/hutch/README.md", 0o644, "README.md")
	add("share/doc/hutch/LICENSE", 0o644, "LICENSE")
	if b.system == "linux" {
		add("share/doc/hutch/hutchd.service", 0o644, unitFile)
	}
	notices, noticesErr := b.notices()
	files, err = append(files, plain("share/doc/hutch/NOTICES", notices)), errors.Join(err, noticesErr)
	if b.system == "windows" {
		return files, err
	}
	for _, root := range manual.Programs() {
		for name, page := range manual.ManPages(root, b.version, b.date) {
			files = append(files, plain("share/man/man1/"+name, []byte(page)))
		}
		var bash, zsh, fish bytes.Buffer
		err = errors.Join(err, root.GenBashCompletionV2(&bash, true), root.GenZshCompletion(&zsh), root.GenFishCompletion(&fish, true))
		files = append(files,
			plain("share/bash-completion/completions/"+root.Name(), bash.Bytes()),
			plain("share/zsh/site-functions/_"+root.Name(), zsh.Bytes()),
			plain("share/fish/vendor_completions.d/"+root.Name()+".fish", fish.Bytes()))
	}
	return files, err
}

// pack returns the archive, and for Linux the .deb.
func (b *build) pack() ([]file, error) {
	files, err := b.contents()
	if err != nil {
		return nil, err
	}
	folder := fmt.Sprintf("hutch_%s_%s_%s", b.version, b.system, b.arch)
	if b.system == "windows" {
		data, err := zipped(folder, files, b.date)
		return []file{plain(folder+".zip", data)}, err
	}
	data, err := tarred(folder, files, b.date)
	packages := []file{plain(folder+".tar.gz", data)}
	if err != nil || b.system != "linux" {
		return packages, err
	}
	deb, err := b.deb(files)
	return append(packages, deb), err
}
