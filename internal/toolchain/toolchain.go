// Package toolchain finds what the programs on the user's PATH need in order to
// run inside a sandbox, and no more: not the settings or credentials beside them.
package toolchain

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/hutch/hutch/internal/hostpath"
)

// maxLinksPerFolder bounds the work that one folder on PATH can add to a start.
const maxLinksPerFolder = 500

// Search says where to look.
type Search struct {
	// Home is the real path of the user's home.
	Home  string
	Paths hostpath.Resolver
	// Visible is inside already. Nothing that holds one of Private is ever shared.
	Visible, Private []string
	// Command is the program that the sandbox will run, as the user spelled it.
	Command string
}

// Found is what to share, read-only.
type Found struct {
	Paths []string
	Links []hostpath.Link
	// Credentials are files within Paths.
	Credentials []string
	Env         []string
}

type finder struct {
	Search
	Found
	seen map[string]bool
}

// Find looks at PATH, the toolchain variables and the command.
func Find(search Search) Found {
	f := &finder{Search: search, seen: map[string]bool{}}
	var dirs []string
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if filepath.IsAbs(dir) && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
			f.addBin(dir)
		}
	}
	for _, variable := range installVariables {
		if dir := os.Getenv(variable); filepath.IsAbs(dir) {
			f.addBin(filepath.Join(dir, "bin"))
		}
	}
	for _, folder := range homeFolders {
		if folder.program != "" && f.Search.Paths.Program(dirs, folder.program) == "" {
			continue
		}
		if dir := os.Getenv(folder.variable); filepath.IsAbs(dir) {
			f.share(dir)
		} else {
			f.share(filepath.Join(f.Home, folder.path))
		}
	}
	if filepath.IsAbs(f.Command) {
		f.addProgram(f.Command)
	} else if path := f.Search.Paths.Program(dirs, f.Command); path != "" {
		f.addProgram(path)
	}
	for _, target := range installTargets {
		if hostpath.WithinAny(filepath.Join(f.Home, target.hostBin), f.Found.Paths) {
			f.Env = append(f.Env, target.variable+"="+filepath.Join(f.Home, target.value))
		}
	}
	if f.Search.Paths.Program(dirs, "npm") != "" {
		f.Env = append(f.Env, "NPM_CONFIG_PREFIX="+filepath.Join(f.Home, InstallRoot))
	}
	for _, prefix := range []string{"/usr", "/usr/local"} {
		f.noteCredential(filepath.Join(prefix, "etc", "npmrc"))
	}
	f.noteCredential("/etc/npmrc")
	f.noteCredential("/etc/pip.conf")
	return f.Found
}

// resolve returns a real path, or "", and notes the links that lead there.
func (f *finder) resolve(path string) (string, fs.FileMode) {
	found, err := f.Search.Paths.Resolve(path)
	if err != nil || f.tooWide(found.Path) {
		return "", 0
	}
	f.Links = append(f.Links, found.Links...)
	return found.Path, found.Mode
}

func (f *finder) tooWide(path string) bool {
	return slices.ContainsFunc(f.Private, func(private string) bool { return hostpath.Within(private, path) }) ||
		isSystemWide(path)
}

func (f *finder) covered(path string) bool {
	return hostpath.WithinAny(path, f.Visible) || hostpath.WithinAny(path, f.Found.Paths)
}

func (f *finder) share(path string) {
	if path, mode := f.resolve(path); path != "" && (mode.IsDir() || mode.IsRegular()) && !f.covered(path) {
		f.Found.Paths = slices.DeleteFunc(f.Found.Paths, func(old string) bool { return hostpath.Within(old, path) })
		f.Found.Paths = append(f.Found.Paths, path)
	}
}

// addBin shares a folder of programs, their libraries, and what its links lead to.
func (f *finder) addBin(path string) {
	dir, mode := f.resolve(path)
	if !mode.IsDir() || f.seen[dir] {
		return
	}
	f.seen[dir] = true
	// A package manager's own links stay within the system's folders.
	if hostpath.WithinAny(dir, systemBins()) {
		return
	}
	whole := false
	if modules := nodeModulesOf(dir); modules != "" {
		f.share(modules)
	} else if slices.Contains(binFolders, hostpath.Fold(filepath.Base(dir))) {
		whole = f.addPrefix(filepath.Dir(dir))
	}
	f.share(dir)
	if runtime.GOOS == "windows" {
		f.noteCredentials(dir, contents(dir)) // Node, Python and conda keep their programs at the top
	}
	if whole {
		// A virtualenv's interpreter is another installation's.
		f.followLink(filepath.Join(dir, "python"))
		return
	}
	entries, _ := os.ReadDir(dir)
	links := 0
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if entry.Type() == fs.ModeSymlink && links < maxLinksPerFolder {
			links++
			f.followLink(path)
		} else if slices.Contains(credentialFiles, hostpath.Fold(entry.Name())) {
			f.noteCredential(path)
		}
	}
}

// addPrefix shares an installation, and reports whether it was all of it.
func (f *finder) addPrefix(prefix string) (whole bool) {
	if f.tooWide(prefix) || prefix == "/usr" || prefix == "/usr/local" {
		return false
	}
	has := contents(prefix)
	folders := programFolders
	switch {
	case prefix == filepath.Join(f.Home, ".local"):
		folders = []string{"lib"} // its share holds every application's data
	case slices.ContainsFunc(wholeInstallMarks, has):
		whole, folders = true, nil
		f.share(prefix)
	}
	for mark, more := range managerFolders {
		if has(mark) {
			folders = slices.Concat(folders, more)
		}
	}
	for _, folder := range folders {
		if has(folder) {
			f.share(filepath.Join(prefix, folder))
		}
	}
	f.noteCredentials(prefix, has)
	for _, folder := range nestedInstalls {
		if whole && has(folder) {
			entries, _ := os.ReadDir(filepath.Join(prefix, folder))
			for _, entry := range entries {
				dir := filepath.Join(prefix, folder, entry.Name())
				f.noteCredentials(dir, contents(dir))
			}
		}
	}
	return whole
}

// contents lists dir once, and returns a test for whether it holds a path.
func contents(dir string) func(path string) bool {
	entries, _ := os.ReadDir(dir)
	return func(path string) bool {
		first, _, nested := strings.Cut(path, "/")
		return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return hostpath.Same(e.Name(), first) }) &&
			(!nested || exists(filepath.Join(dir, path)))
	}
}

func (f *finder) noteCredentials(prefix string, has func(string) bool) {
	for _, name := range credentialFiles {
		if has(name) {
			f.noteCredential(filepath.Join(prefix, name))
		}
	}
}

func (f *finder) noteCredential(path string) {
	if file, err := f.Search.Paths.Resolve(path); err == nil && (file.Mode.IsRegular() || strings.HasSuffix(path, ".d")) && !slices.Contains(f.Credentials, file.Path) {
		f.Credentials = append(f.Credentials, file.Path)
	}
}

// followLink shares the program that a link on PATH leads to.
func (f *finder) followLink(link string) {
	// Most lead to a neighbour, and one readlink settles those.
	text, err := os.Readlink(link)
	if err != nil {
		return
	}
	if !strings.Contains(filepath.ToSlash(text), "/") {
		if _, err := os.Readlink(filepath.Join(filepath.Dir(link), text)); err != nil {
			return
		}
	}
	if info, err := os.Stat(link); err == nil && hostpath.IsProgram(link, info.Mode()) {
		f.addFile(link)
	}
}

// addFile shares one program with the package that it is part of.
func (f *finder) addFile(path string) string {
	file, mode := f.resolve(path)
	if file == "" || !mode.IsRegular() || f.covered(file) {
		return file
	}
	dir := filepath.Dir(file)
	switch modules := nodeModulesOf(dir); {
	case modules != "":
		f.share(modules)
	case filepath.Base(dir) == "bin":
		f.addBin(dir)
	case hostpath.Within(dir, filepath.Join(f.Home, ".local", "share")) && strings.Contains(filepath.ToSlash(dir), "/versions"):
		f.share(dir) // how agents' own installers lay them out
	}
	f.share(file)
	return file
}

// addProgram is addFile, and the same for the interpreter of a script.
func (f *finder) addProgram(path string) {
	file := f.addFile(path)
	if _, err := f.Search.Paths.Trusted(file); err != nil {
		return
	}
	script, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer script.Close()
	start := make([]byte, 256)
	n, _ := script.Read(start)
	if line, isScript := bytes.CutPrefix(start[:n], []byte("#!")); isScript {
		if words := bytes.Fields(line); len(words) > 0 && words[0][0] == '/' {
			f.addFile(string(words[0]))
		}
	}
}

// nodeModulesOf returns the outermost node_modules around dir, where a package's dependencies are.
func nodeModulesOf(dir string) string {
	if before, _, found := strings.Cut(filepath.ToSlash(dir)+"/", "/node_modules/"); found {
		return filepath.FromSlash(before + "/node_modules")
	}
	return ""
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
