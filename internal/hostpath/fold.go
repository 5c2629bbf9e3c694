package hostpath

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// foldApple joins what APFS or HFS+ takes for one name: any case, and any way to compose a letter.
func foldApple(path string) string {
	if !strings.ContainsFunc(path, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return strings.ToLower(path)
	}
	var folded strings.Builder
	for _, r := range norm.NFD.String(path) {
		switch r = unicode.ToLower(unicode.ToUpper(r)); {
		case r >= 0x200c && r <= 0x200f, r >= 0x202a && r <= 0x202e, r >= 0x206a && r <= 0x206f, r == 0xfeff: // HFS+ skips them
		case r == 'ß':
			folded.WriteString("ss")
		case r >= 'ﬀ' && r <= 'ﬗ': // ligatures fold to their letters
			folded.WriteString(norm.NFKD.String(string(r)))
		default:
			folded.WriteRune(r)
		}
	}
	return folded.String()
}

// foldWindows joins what Windows takes for one path: any case, either slash, a name with
// dots and spaces after it, and a file's data streams. It cannot know a name's 8.3 alias.
func foldWindows(path string) string {
	path = strings.ToLower(strings.ToUpper(strings.ReplaceAll(path, `\`, "/")))
	if share, found := strings.CutPrefix(path, "//?/unc/"); found {
		path = "//" + share
	} else if strings.HasPrefix(path, "//?/") || strings.HasPrefix(path, "//./") {
		path = path[len("//?/"):]
	}
	names := strings.Split(path, "/")
	for i, name := range names {
		if drive := i == 0 && len(name) == 2 && name[1] == ':'; !drive {
			name, _, _ = strings.Cut(name, ":")
			if name = strings.TrimRight(name, ". "); name != "" {
				names[i] = name
			}
		}
	}
	return strings.Join(names, "/")
}
