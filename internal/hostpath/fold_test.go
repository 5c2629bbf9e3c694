package hostpath

import "testing"

func TestFolding(t *testing.T) {
	for _, c := range []struct {
		a, b           string
		apple, windows bool
	}{
		{"/p/.GIT/Config", "/p/.git/config", true, true},
		{"caf\u00c9", "cafe\u0301", true, false},
		{".\u00dfh", ".ssh", true, false},
		{"con\ufb01g", "config", true, false},
		{".g\u200cit", ".git", true, false},
		{".\u212aube", ".kube", true, true},
		{".env. .", ".env", false, true},
		{".git::$INDEX_ALLOCATION/hooks", ".git/hooks", false, true},
		{`\\?\C:\Users\Ada`, "c:/users/ada", false, true},
		{`\\?\UNC\host\share`, `\\host\share`, false, true},
		{`C:\a`, `D:\a`, false, false},
		{"a/../b", "a//b", false, false},
	} {
		if apple, windows := foldApple(c.a) == foldApple(c.b), foldWindows(c.a) == foldWindows(c.b); apple != c.apple || windows != c.windows {
			t.Errorf("%+q and %+q: the same to macOS is %t, and to Windows %t", c.a, c.b, apple, windows)
		}
	}
}
