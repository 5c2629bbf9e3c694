package code

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"
)

func marked(text string) []byte {
	return []byte(strings.NewReplacer("<", "\x00nonce", ">", "\x00").Replace(text))
}

func TestAnAnswerIsReadWhereverItIsCut(t *testing.T) {
	stream := marked("stale\x00otherE\x00<B>a\x00no\x00<M><t>42<o>{broken<O>b<N>Oops<S>1<C>7<E>late<B>later")
	for size := 1; size <= len(stream); size++ {
		var stdout bytes.Buffer
		a := newAnswer("nonce", &stdout, nil, nil)
		for rest := stream; len(rest) > 0; rest = rest[min(size, len(rest)):] {
			a.stdout.feed(bytes.Clone(rest[:min(size, len(rest))]))
		}
		got, _ := json.Marshal(a.result())
		want, _ := json.Marshal(Result{Displays: []Display{{Main: true, Text: "42"}}, Error: &Error{Name: "Oops"}, Status: 1, Count: 7})
		if stdout.String() != "a\x00no\x00b" || !bytes.Equal(got, want) {
			t.Fatalf("in pieces of %d: %q, %s", size, &stdout, got)
		}
	}
}

func TestDisplaysAreBounded(t *testing.T) {
	a := newAnswer("nonce", new(bytes.Buffer), nil, nil)
	a.stdout.feed(marked("<B><D><t>large<p>"))
	mebibyte := bytes.Repeat([]byte("x"), 1<<20)
	for range 10 * maxDisplayBytes >> 20 {
		a.stdout.feed(mebibyte)
	}
	a.stdout.feed(marked("<O>" + strings.Repeat("<D><t>small<O>", 10*maxDisplays)))
	if r := a.result(); len(r.Displays) != maxDisplays || r.Displays[0].PNG != nil || r.Displays[0].Text != "large" || len(r.Notices) != 1 {
		t.Errorf("%d displays, a picture of %d bytes, and %q", len(r.Displays), len(r.Displays[0].PNG), r.Notices)
	}
}

func TestLongTextIsCutBetweenCharacters(t *testing.T) {
	text := shorten("head" + strings.Repeat("图", 20_000) + "tail")
	if !strings.HasPrefix(text, "head") || !strings.HasSuffix(text, "tail") || strings.ContainsRune(text, utf8.RuneError) || len(text) > 2*keptEnd+50 {
		t.Errorf("got %d bytes: %.20q", len(text), text)
	}
}

func TestWhatIsMissing(t *testing.T) {
	for text, want := range map[string]string{
		"ModuleNotFoundError: No module named 'cv2'":                "opencv-python||",
		"/usr/bin/python3: No module named pytest\n":                "pytest||",
		"No module named 'os.nothing'":                              "||",
		"No module named 'a; rm -rf x'":                             "||",
		"Error: Cannot find module '@scope/name/deep'":              "|@scope/name|",
		"Error: Cannot find module './local'":                       "||",
		"bash: line 1: rg: command not found":                       "||rg",
		"sh: 1: jq: not found":                                      "||jq",
		"in _execute_child\nError: No such file or directory: 'gs'": "||gs",
		"FileNotFoundError: No such file or directory: 'make'":      "||",
	} {
		if python, npm, program := missing(text); fmt.Sprint(python, "|", npm, "|", program) != want {
			t.Errorf("%q: got %q, %q, %q", text, python, npm, program)
		}
	}
}

func TestFileNames(t *testing.T) {
	for name, want := range map[string]string{
		"../../etc/passwd": "passwd", `C:\Users\a\b.csv`: "b.csv", "..": "upload", "": "upload", ".git": "git", "-rf": "rf",
		"a\n\x1b\xff.txt": "a___.txt", "销售.csv": "销售.csv", strings.Repeat("图", 99) + ".png": strings.Repeat("图", 65) + ".png",
	} {
		if got := fileName(name); got != want {
			t.Errorf("%q became %q", name, got)
		}
	}
}

func TestOnlyKnownInstallersAreAdvised(t *testing.T) {
	for answer, want := range map[string]bool{
		"/usr/bin/python3 -m pip install --user --break-system-packages": true,
		"uv pip install --python '/my env/bin/python' --target /h/lib":   true,
		"bun install": true,
		"echo other; /usr/bin/python3 -m pip install": false,
		"/usr/bin/python3 -m pip install other":       false,
		"/bin/other -m pip install":                   false,
		"apk add\nother":                              false,
	} {
		if isInstaller(answer) != want {
			t.Errorf("%q: want %v", answer, want)
		}
	}
}

func TestATextCountsAllThatItLeavesOut(t *testing.T) {
	long := Display{Text: shorten(strings.Repeat("x", 20*keptEnd))}
	for want, displays := range map[string][]Display{"[... 147456 bytes": {long}, "[... 311299 bytes": {{Text: "a"}, long, long}} {
		if text := (Result{Displays: displays}).Text(); !strings.Contains(text, want) {
			t.Errorf("want %q in %q", want, strings.Trim(text, "ax\n"))
		}
	}
}
