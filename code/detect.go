package code

import "strings"

// Detect tells Python from Shell.
func Detect(code string) string {
	if strings.Contains(code, "import ") || strings.Contains(code, "print(") || strings.Contains(code, " = ") {
		return Python
	}
	return Shell
}
