package policy

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/hutch/hutch/internal/hint"
)

// ParseSize reads a number of bytes like 512m, 2GB or 1.5GiB. As in Docker, every unit is a power of 1024.
func ParseSize(text string) (int64, error) {
	digits := strings.TrimRight(strings.ToLower(text), "kmgtib ")
	unit := strings.TrimSpace(strings.ToLower(text)[len(digits):])
	if len(unit) > 1 {
		unit = strings.TrimSuffix(strings.TrimSuffix(unit, "b"), "i")
	}
	shift, known := map[string]int{"": 0, "b": 0, "k": 10, "m": 20, "g": 30, "t": 40}[unit]
	number, err := strconv.ParseFloat(digits, 64)
	if bytes := number * float64(int64(1)<<shift); err == nil && known && bytes >= 1 && bytes < 1<<60 {
		return int64(bytes), nil
	}
	return 0, hint.Wrap(fmt.Errorf("%.40q is not a size", text), "write it like 512m or 1.5GiB")
}

// FormatSize spells a number of bytes for people.
func FormatSize(bytes int64) string {
	number, unit := float64(bytes), 0
	for ; number >= 1024 && unit < 4; unit++ {
		number /= 1024
	}
	return strings.TrimSuffix(strconv.FormatFloat(number, 'f', 1, 64), ".0") + " " + []string{"B", "KiB", "MiB", "GiB", "TiB"}[unit]
}
