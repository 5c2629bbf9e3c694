package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/hint"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeff# mine\r\n[admission]\r\nawake = 7\r\n[boost]\r\ncpus = 1.5\r\nmemory = '2g'": "",
		"[admission]\nawak = 7":       "line 2: there is no key \"admission.awak\" [did you mean admission.awake?]",
		"[admission]\nawake = 'many'": "line 2: that key takes no string",
		"[admission]\nawake = 0":      "from 1",
		"[admission]\nwait = 'soon'":  "not a time",
		"[boost]\nmemory = 'lots'":    "not a size",
		"[memory]\nwarning = 99":      "rising",
		"version = 2\nfuture = true":  "newer hutch",
		"\xff\xfe[\x00":               "UTF-8",
	} {
		c := Defaults()
		err := c.parse([]byte(text))
		if want == "" && (err != nil || c.Admission.Awake != 7 || c.Admission.Building != 3) || !strings.Contains(fmt.Sprint(err, hint.Of(err)), want) {
			t.Errorf("%q: got %+v and %v, want %q", text, c, err, want)
		}
	}
}
