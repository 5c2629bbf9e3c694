//go:build linux

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"image/png"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/code"
	"github.com/hutch/hutch/internal/testkit"
)

// notebook runs code in a sandbox named box.
type notebook struct {
	*code.Interpreter
	t *testing.T
}

func (u *user) notebook(flags ...string) notebook {
	u.needs("python3", "python3")
	return notebook{code.New(u.client(flags...), "box"), u.t}
}

func (n notebook) call(call code.Call) code.Result {
	n.t.Helper()
	result, err := n.Run(n.t.Context(), call)
	testkit.Check(n.t, err)
	return result
}

func (n notebook) text(source string) string {
	n.t.Helper()
	return n.call(code.Call{Code: source}).Text()
}

// onOutput is a stream that calls a function.
type onOutput func()

func (f onOutput) Write(data []byte) (int, error) { f(); return len(data), nil }

func TestCodeKeepsPythonsVariables(t *testing.T) {
	for _, backend := range []string{"native", "landlock"} {
		t.Run(backend, func(t *testing.T) {
			u := newUser(t)
			u.write("json.py", "raise SystemExit('the project must not stand in for the library')")
			u.write("mine.py", "seven = 7")
			n := u.notebook("--backend", backend, "-C", ".")
			equal(t, n.text("x = 6"), "[no output]")
			equal(t, n.text("import mine, os\nprint('a'); os.system('echo b; echo c >&2; cat')\nx * mine.seven"), "a\nb\n[stderr]\nc\n42")
			equal(t, n.text("echo $((6 * 7)); exit 3"), "42\n[exit status 3]")
			equal(t, n.text("import asyncio\nawait asyncio.sleep(0, x)"), "6")
			equal(t, n.text("s = '''\n!kept\n'''\n!echo ran\ns"), "ran\n'\\n!kept\\n'")
			equal(t, n.text("import pickle\nclass A: pass\ntype(pickle.loads(pickle.dumps(A()))) is A"), "True")
			equal(t, n.text("x = 0\nprint(x +)"), "  File \"<call 6>\", line 2\n    print(x +)\n             ^\nSyntaxError: invalid syntax")
			contains(t, n.text("x = 0\n(yield)"), "line 2", "^", "SyntaxError")
			equal(t, u.must("code", "box", "-c", "x"), "6")
			equal(t, n.text("ts = [asyncio.create_task(asyncio.sleep(0, i)) for i in range(3)]\nawait asyncio.gather(*ts)"), "[0, 1, 2]")
			equal(t, n.text("asyncio.run(asyncio.sleep(0, x))"), "6")
			contains(t, n.text("%time x"), "%time is not supported", "%pip")
			contains(t, n.text("id"), "uid=")
			n.text("id = 5")
			equal(t, n.text("id"), "5")
			contains(t, n.call(code.Call{Code: "id", Language: "sh"}).Text(), "uid=")
			contains(t, n.call(code.Call{Code: "x", Context: "other"}).Text(), "NameError")

			long := n.call(code.Call{Code: "for i in range(20000): print(i)"})
			contains(t, long.Stdout, "0\n1\n", "left out", "19999\n")
			equal(t, n.text("wc -l < "+long.OutputFile), "20000")

			contains(t, u.must("code", "box", "--contexts"), "default", "other")
			u.must("code", "box", "--restart")
			contains(t, n.text("x"), "NameError", "started a new context")
		})
	}
}

func TestCodeSurvivesBadInput(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	n := u.notebook()
	n.text("import os, signal, sys, time; kept = 1")
	const soon = 2 * time.Second // the code must have begun by then

	// This one takes seconds of waiting, so it runs beside the rest.
	stuck := make(chan string, 1)
	go func() {
		ctx, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		_, _ = n.Run(ctx, code.Call{Code: "import signal; signal.signal(2, signal.SIG_IGN); print(1); signal.pause()", Context: "deaf", Stdout: onOutput(hangUp)})
		next, err := n.Run(t.Context(), code.Call{Code: "6 * 7", Context: "deaf"})
		stuck <- fmt.Sprint(next.Text(), err)
	}()

	r := n.call(code.Call{Code: "while True: pass", Timeout: soon})
	equal(t, fmt.Sprint(r.Status, r.TimedOut), "124 true")
	contains(t, r.Text(), "line 1", "stopped after 2s")
	equal(t, n.call(code.Call{Code: "sleep 600", Timeout: 200 * time.Millisecond}).Status, 124)
	contains(t, n.text("input('name?')"), "EOFError: input() has nobody to ask")
	equal(t, n.text(`os.write(1, b'a\xff\0b');`), "a\uFFFD\x00b")
	equal(t, n.text("sys.exit(3)"), "[exit status 3]")
	equal(t, n.text("if os.fork(): os.wait()"), "[no output]")
	equal(t, n.text("len('"+strings.Repeat("x", 1<<20)+"')"), "1048576")
	mebibytes := testkit.Rounds(64, 1024)
	r = n.call(code.Call{Code: fmt.Sprintf("for _ in range(%d): os.write(1, b'x' * 2**20)\nprint('end')", mebibytes)})
	contains(t, r.Text(), fmt.Sprint(mebibytes<<20+len("end\n")-16<<10, " bytes left out"), "xend", "first 16 MiB")
	equal(t, n.text("wc -c < "+r.OutputFile), "16777216")

	const waits = "os.write(1, b'waiting'); time.sleep(600)"
	r = n.call(code.Call{Code: waits, Stdout: onOutput(func() {
		contains(t, n.call(code.Call{Code: "kept", Timeout: soon}).Text(), "busy")
		u.must("code", "box", "--interrupt")
	})})
	equal(t, fmt.Sprint(r.Status, r.Error.Name), "130KeyboardInterrupt")
	ctx, hangUp := context.WithCancel(t.Context())
	_, err := n.Run(ctx, code.Call{Code: "try: " + waits + "\nfinally: time.sleep(.1); print('late')", Stdout: onOutput(hangUp)})
	equal(t, err, context.Canceled)
	equal(t, n.text("kept"), "1")

	contains(t, n.call(code.Call{Code: "signal.signal(2, signal.SIG_IGN); time.sleep(600)", Timeout: soon}).Text(), "Timeout", "variables are lost")
	contains(t, n.text("import ctypes; print('before'); ctypes.string_at(0)"), "before", "segmentation fault", "variables are lost")
	equal(t, n.text("1 + 1"), "2")
	contains(t, <-stuck, "42", "without its variables")

	contains(t, u.rejects("code", "box", "-l", "cobol", "-c", "1"), "no language")
	contains(t, u.rejects("code", "box", "--interrupt", "--context", "none"), "no context")
	equal(t, u.call("code", "absent", "-c", "1").status, hutch.StatusFailed)
}

func TestCodeTellsOfRefusalsAndLimitsButNoSecret(t *testing.T) {
	u := newUser(t)
	u.needs("curl", "curl")
	u.outside("printf hunter22 | hutch secret set WORD; printf real-token | hutch secret set TOKEN --host api.test")
	server := testkit.ServeTLS(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("Key") == "real-token") })
	n := u.notebook(append(server.Flags("api.test"), "--reveal", "WORD", "--memory", "96m")...)
	equal(t, n.text("import os; os.environ['WORD']"), "'********'")
	equal(t, n.call(code.Call{Code: `!curl -sH "Key: $TOKEN" https://api.test; echo " $A"`, Secrets: []string{"TOKEN"}, Env: []string{"A=b"}}).Text(), "true b")
	equal(t, n.text("os.getenv('TOKEN'), os.getenv('A')"), "(None, None)")
	contains(t, n.text("!curl -s http://other.test >/dev/null"), "refused other.test", "--allow other.test")
	contains(t, n.text("import time; hog = b'x' * 300_000_000; time.sleep(90)"), "memory limit", "--memory", "variables are lost")
	equal(t, n.text("1 + 1"), "2")
}

// onScience puts the Python that has pandas, with uv and Bun, first on the PATH.
func (u *user) onScience() {
	python, err := filepath.EvalSymlinks(testkit.Require(u.t, "science-python", "run .ci/install"))
	testkit.Check(u.t, err)
	u.path = append([]string{filepath.Dir(python)}, u.path...)
}

func TestCodeInstallsWhatIsMissing(t *testing.T) {
	const wheel = `import zipfile
with zipfile.ZipFile('tiny-1-py3-none-any.whl', 'w') as z:
    z.writestr('tiny.py', 'answer = 42')
    z.writestr('tiny-1.dist-info/METADATA', 'Metadata-Version: 2.1\nName: tiny\nVersion: 1\n')
    z.writestr('tiny-1.dist-info/WHEEL', 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n')
    z.writestr('tiny-1.dist-info/RECORD', '')`
	for _, tool := range []string{"-m pip install", "uv pip install"} {
		u := newUser(t)
		if tool == "uv pip install" {
			u.onScience()
		}
		u.write("ast.py", "print('echo the project chose this'); raise SystemExit")
		n := u.notebook("--net", "off", "-C", ".")
		n.text(wheel)
		install := n.call(code.Call{Code: "import tiny"}).Install
		contains(t, install, tool, " tiny")
		if tool == "uv pip install" {
			contains(t, n.text("!rm ast.py\n%pip install -q --no-index -f . tiny\nimport tiny; tiny.answer"), "42")
			contains(t, n.text("convert a.png b.jpg"), "imagemagick cannot be installed from inside")
		} else {
			equal(t, n.call(code.Call{Code: "rm ast.py; " + install + " --no-index -f ."}).Status, 0)
			equal(t, n.text("import tiny; tiny.answer"), "42")
		}
	}
}

func TestCodeReturnsChartsAndTables(t *testing.T) {
	u := newUser(t)
	u.onScience()
	n := u.notebook()
	// A glyph that no font has would be a warning on stderr.
	r := n.call(code.Call{Code: `import pandas as pd, matplotlib.pyplot as plt
plt.rcParams['font.sans-serif'] = ['SimHei']
df = pd.DataFrame({'月': ['一', '二'], 'n': [1, None]})
df.plot(x='月', title='月度销售额'); plt.show()
plt.plot([1, 2])
df`})
	if len(r.Displays) != 3 || strings.Contains(r.Stderr, "Glyph") || strings.Contains(r.Stderr, "findfont") {
		t.Fatal(r.Text())
	}
	for _, chart := range []code.Display{r.Displays[0], r.Displays[2]} {
		_, err := png.Decode(bytes.NewReader(chart.PNG))
		testkit.Check(t, err)
	}
	table := r.Displays[1]
	equal(t, fmt.Sprint(table.Main, string(table.Data)), `true{"月": ["一", "二"], "n": [1.0, null]}`)
	contains(t, table.HTML, "<table")
	for _, rows := range []int{1000, 10 * 1000} {
		data := string(n.call(code.Call{Code: fmt.Sprintf("pd.DataFrame({'n': range(%d)})", rows)}).Displays[0].Data)
		equal(t, fmt.Sprint(strings.Count(data, ",")+1, data[len(data)-6:]), "1000 999]}")
	}
	equal(t, n.call(code.Call{Code: "class B:\n def _repr_html_(self): return '<b>'\nB()"}).Displays[0].HTML, "<b>")

	u.write("dot.py", "from PIL import Image\nprint('\\x1b]0;title\\x07')\nImage.new('RGB', (3, 2))")
	u.write("out/picture-1.png", "mine")
	contains(t, u.call("code", "box", "dot.py", "--pictures", "out").stderr, "saved out/picture-2.png")
	size, err := png.DecodeConfig(strings.NewReader(u.read("out/picture-2.png")))
	equal(t, fmt.Sprint(size.Width, size.Height, err), "3 2 <nil>")
	u.needs("bsdutils", "script")
	screen := u.outside("TERM=xterm-kitty script -qec 'hutch code box dot.py --pictures out' /dev/null")
	contains(t, screen, `\x1b]0;title\a`, "\x1b_Ga=T,f=100,q=2,m=0;iVBOR")
}

func TestCodeRunsJavaScriptAndTypeScript(t *testing.T) {
	for _, runtime := range []string{"node", "bun"} {
		t.Run(runtime, func(t *testing.T) {
			u := newUser(t)
			if runtime == "node" {
				u.needs("nodejs", "node")
			} else {
				u.onScience()
			}
			u.write("six.mjs", "export default 6")
			n := u.notebook("-C", ".")
			js := func(source string) string { return n.call(code.Call{Code: source, Language: "js"}).Text() }
			equal(t, js("const a = 1; 'bun' in process.versions"), fmt.Sprint(runtime == "bun"))
			equal(t, js("import six from './six.mjs'\nimport {sep as s} from 'node:path'\nconst a = await Promise.resolve(six); console.log(s); a"), "/\n6")
			equal(t, js("(await import('./six.mjs')).default + require('os').EOL + `\nimport x from 'y'`.length"), `'6\n18'`)
			equal(t, n.call(code.Call{Code: "enum E { A = 7 }\nconst b: number = a * E.A; b", Language: "ts"}).Text(), "42")
			contains(t, js("null.x"), "TypeError")
			equal(t, js("void setTimeout(console.log, 20, 'late')"), "late")
			for _, failing := range []string{"void Promise.reject(new Error('oops'))", "void setTimeout(() => { throw new Error('oops') }, 20)"} {
				r := n.call(code.Call{Code: failing, Language: "js"})
				contains(t, fmt.Sprint(r.Status, " ", r.Text()), "1 Error: oops")
			}
			if runtime == "node" {
				equal(t, js("require('fs').readFile('six.mjs', () => console.log('read'))"), "read")
				contains(t, js("void setInterval(() => {}, 1000)"), "still pending")
				equal(t, js("void setTimeout(console.log, 20, 'beside')"), "beside")
			}
			contains(t, js("let = = 3"), "let = = 3\n", "^", "SyntaxError")
			for _, endless := range []string{"while (true);", "await new Promise(() => {})"} {
				equal(t, n.call(code.Call{Code: endless, Language: "js", Timeout: time.Second}).Status, 124)
			}
			contains(t, js("console.log('x'.repeat(1e6) + 'end'); b"), "xend\n42")
			contains(t, js("process.exit(3)"), "status 3", "variables are lost")
			equal(t, js("typeof b"), "'undefined'")
		})
	}
}

func TestCodeOnAnImageWithoutBashOrPython(t *testing.T) {
	u := newUser(t)
	u.importBusybox()
	n := u.notebook("--backend", "native:small")
	equal(t, n.text("echo hello | wc -c"), "6")
	contains(t, n.text("print(1)"), "python3: command not found", "did not start")
	n.call(code.Call{Code: "mkdir -p /var/lib/dpkg; touch /var/lib/dpkg/status", User: "root"})
	equal(t, n.call(code.Call{Code: "rg word"}).Install, "apt-get update && apt-get install -y ripgrep")
}

func TestUploadsStayInTheirFolder(t *testing.T) {
	u := newUser(t)
	n := u.notebook("-C", ".")
	upload := func(name, content string) code.Uploaded {
		uploaded, err := n.Upload(t.Context(), name, strings.NewReader(content))
		testkit.Check(t, err)
		return uploaded
	}
	short := strings.Repeat("x", 99_999)
	equal(t, upload("a.csv", short), code.Uploaded{Inline: true, Text: short, Size: 99_999})
	equal(t, upload("../../a.csv", short+"y"), code.Uploaded{Path: u.abs("_uploaded/a.csv"), Size: 100_000})
	equal(t, u.must("code", "box", "--upload", u.write("~/a.csv", "\x00")), u.abs("_uploaded/a-2.csv"))
	equal(t, u.read("_uploaded/a.csv"), short+"y")

	testkit.Check(t, os.RemoveAll(u.abs("_uploaded")))
	testkit.Symlink(t, ".", u.abs("_uploaded"))
	equal(t, reasonOf(n.Upload(t.Context(), "b", strings.NewReader("\x00"))), hutch.ReasonWrongType)
}
