package guest

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	"golang.org/x/sys/windows"
)

// launch is what CreateProcess is given.
type launch struct {
	path, line, dir string
	env             []string
}

// runnable are the extensions that can be started without the desktop's file associations.
var runnable = []string{".com", ".exe", ".bat", ".cmd"}

func newLaunch(args, env []string, dir string) (l launch, err error) {
	if variable(env, "SystemRoot") == "" {
		// Without it Winsock does not load.
		root, _ := windows.GetSystemWindowsDirectory()
		env = setVariable(env, "SystemRoot", root)
	}
	l = launch{dir: dir, env: env}
	if l.path, err = findProgram(args[0], env, dir); err != nil {
		return l, err
	}
	if extension := strings.ToLower(filepath.Ext(l.path)); extension != ".bat" && extension != ".cmd" {
		l.line = windows.ComposeCommandLine(slices.Concat([]string{l.path}, args[1:]))
		return l, nil
	}
	if l.line, err = batchLine(l.path, args[1:]); err != nil {
		return l, err
	}
	system, err := windows.GetSystemDirectory()
	l.path = filepath.Join(system, "cmd.exe")
	return l, err
}

// findProgram searches the command's own PATH with its PATHEXT. Unlike cmd.exe, it does not begin in the current folder.
func findProgram(name string, env []string, dir string) (string, error) {
	extensions := slices.DeleteFunc(filepath.SplitList(strings.ToLower(variable(env, "PATHEXT"))), func(e string) bool { return !slices.Contains(runnable, e) })
	if len(extensions) == 0 {
		extensions = runnable
	}
	// npm puts a script for sh, with no extension, beside each .cmd.
	if slices.Contains(runnable, strings.ToLower(filepath.Ext(name))) {
		extensions = slices.Concat([]string{""}, extensions)
	}
	system, _ := windows.GetSystemDirectory()
	folders, failure := filepath.SplitList(cmp.Or(variable(env, "PATH"), system)), errNotOnPath
	if folders = slices.DeleteFunc(folders, func(folder string) bool { return folder == "" }); strings.ContainsAny(name, `:\/`) {
		folders, failure = []string{""}, windows.ERROR_FILE_NOT_FOUND
	}
	for _, folder := range folders {
		path := filepath.Join(folder, name)
		switch {
		case filepath.VolumeName(path) != "":
		case os.IsPathSeparator(path[0]):
			path = filepath.VolumeName(dir) + path
		default:
			path = filepath.Join(dir, path)
		}
		for _, extension := range extensions {
			if info, err := os.Stat(path + extension); err == nil && !info.IsDir() {
				return path + extension, nil
			}
		}
	}
	return "", failure
}

// batchLine has cmd.exe run a script, without taking any of its arguments for a command or a variable.
func batchLine(script string, args []string) (string, error) {
	words := []string{quoteForBatch(script)}
	for _, arg := range args {
		if strings.ContainsAny(arg, "\r\n") {
			return "", errors.New("a batch file cannot be given an argument with a line break")
		}
		// Scripts compare %1 with plain words, so those stay bare.
		if arg == "" || strings.ContainsFunc(arg, func(r rune) bool {
			return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(`+-./:@\_`, r)
		}) {
			arg = quoteForBatch(arg)
		}
		words = append(words, arg)
	}
	// No AutoRun and no !name!. With /s, only the outer quotes are taken off.
	return `cmd.exe /d /e:on /v:off /s /c "` + strings.Join(words, " ") + `"`, nil
}

// beforeQuote finds the backslashes that the program behind a script would take for an escape.
var beforeQuote = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(\\+)("|$)`) })

func quoteForBatch(arg string) string {
	arg = beforeQuote().ReplaceAllString(arg, "$1$1$2")
	// Nothing escapes a percent sign on a command line. An empty slice of %cd% after each keeps two from enclosing a name.
	return `"` + strings.NewReplacer(`"`, `""`, "%", "%%cd:~,%").Replace(arg) + `"`
}

// environmentBlock is sorted without regard to case, as Windows requires. Of two with one name, the later counts.
func environmentBlock(env []string) ([]uint16, error) {
	byName := map[string]string{}
	for _, entry := range env {
		if entry != "" {
			// The name of a drive's current folder begins with "=".
			name, _, _ := strings.Cut(entry[1:], "=")
			byName[strings.ToUpper(entry[:1]+name)] = entry
		}
	}
	var block []uint16
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		entry, err := windows.UTF16FromString(byName[name])
		if err != nil {
			return nil, err
		}
		block = append(block, entry...)
	}
	return append(block, 0, 0), nil
}
