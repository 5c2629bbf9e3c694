package code

import (
	"fmt"
	"path"
	"strings"

	"github.com/hutch/hutch/internal/hint"
)

// LanguageOf returns the language that a file's name tells, or "".
func LanguageOf(file string) string {
	language, _ := languageNamed(strings.TrimPrefix(path.Ext(file), "."))
	return language
}

// languageNamed returns "" for one that is to be detected.
func languageNamed(name string) (string, error) {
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

// Resolve returns the constant for a Call's Language, or what Detect picks if that is empty or "auto".
func Resolve(language, code string) (string, error) {
	language, err := languageNamed(language)
	if err == nil && language == "" {
		language = Detect(code)
	}
	return language, err
}
