// Package lang tells which language a piece of code is in, by a name, a file's ending or the code itself.
package lang

import (
	"fmt"
	"path"
	"strings"

	"github.com/hutch/hutch/internal/hint"
)

// The languages. Package code promises these values.
const (
	Shell      = "shell"
	Python     = "python"
	JavaScript = "javascript"
	TypeScript = "typescript"
)

// OfFile returns the language that a file's name tells, or "".
func OfFile(file string) string {
	language, _ := Named(strings.TrimPrefix(path.Ext(file), "."))
	return language
}

// Named returns "" for one that is to be detected.
func Named(name string) (string, error) {
	switch strings.ToLower(name) {
	case "", "auto":
		return "", nil
	case Shell, "sh", "bash":
		return Shell, nil
	case Python, "py", "python3":
		return Python, nil
	case JavaScript, "js", "mjs", "cjs", "node":
		return JavaScript, nil
	case TypeScript, "ts", "mts":
		return TypeScript, nil
	}
	return "", hint.Wrap(fmt.Errorf("there is no language %.40q", name), "choose python, shell, javascript or typescript")
}

// Resolve returns the constant for a name such as py, or what Detect picks if that is empty or "auto".
func Resolve(language, code string) (string, error) {
	language, err := Named(language)
	if err == nil && language == "" {
		language = Detect(code)
	}
	return language, err
}
