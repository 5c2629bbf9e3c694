//go:build slow && linux

package soak

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// heavyLimits take too long for the table in package e2e. Most are not refusals: what is beyond them is cut, or handled
// in another way. A script gets a size as $0, and prints one thing at the usual size and another at ten times the limit.
var heavyLimits = []struct {
	what               string
	usual, limit       int
	script             string
	atUsual, atTenfold string
}{
	{"an agent's files", 100, 5000, `mkdir -p ~/.claude/skills; (cd ~/.claude/skills; seq $0 | xargs touch)
		hutch run --agent claude sh -c 'ls ~/.claude/skills | wc -l' 2>&1; rm -r ~/.claude`, "100\n", "over 5000 files"},
	{"one of an agent's files", 1 << 20, 8 << 20, `mkdir -p ~/.claude/skills; truncate -s $0 ~/.claude/skills/large
		hutch run --agent claude sh -c 'cat ~/.claude/skills/large | wc -c' 2>&1; rm -r ~/.claude`, "1048576\n", "is larger than 8192 KiB"},
	{"a log", 1 << 20, 2 << 20, `hutch create box; id=$(hutch exec box -d sh -c "head -c $0 /dev/zero; echo last")
		hutch logs box $id -f >/dev/null; hutch logs box $id > ~/log; echo $(($(wc -c < ~/log) <= 2 << 20)) $(tail -c 6 ~/log); hutch rm box`, "1 last", "1 last"},
	{"the ended commands", 10, 50, `hutch create box; for _ in $(seq $0); do hutch exec box -d true >/dev/null; done
		while hutch ps box | grep -q running; do sleep 0.1; done
		echo $(hutch ps box | grep -c true) listed; hutch rm box`, "10 listed", "50 listed"},
	{"the folders that are searched for clones", 30, 300, `seq -f folder%g $0 | xargs mkdir; hutch run git log --format=%s; rmdir folder*`, "first", "first"},
	{"an ignored folder", 50, 500, `mkdir built; echo built > .git/info/exclude; (cd built; seq $0 | xargs touch)
		hutch run --copy sh -c 'rm built/1; echo $(ls built | wc -l) left'; test -e built/1; rm -r built`, "49 left", "4999 left"},
	{"a report's refusals", 10, 100, `hutch run --net list --report ~/report.json python3 -c "
import socket
for i in range($0):
    with socket.create_connection((f'h{i}.test', 80)) as s:
        s.send(b'GET / HTTP/1.1\r\nHost: h%d.test\r\n\r\n' % i); s.recv(1)" 2>/dev/null
		python3 -c 'import json, sys; print(len(json.load(sys.stdin)["refusals"]), "listed")' < ~/report.json`, "10 listed", "100 listed"},
	{"the output of code", 1 << 20, 16 << 20, `hutch create box; hutch code box --json -c "print('x' * $0, 'last')" > ~/result
		hutch exec box python3 -c 'import json, os, sys; print(os.path.getsize(json.load(sys.stdin)["output_file"]) >> 20, "MiB saved")' < ~/result
		grep -q 'x last' ~/result; hutch rm box`, "1 MiB saved", "16 MiB saved"},
	{"the results of code", 10, 100, `hutch create box; hutch code box --json -c "for i in range($0): display(i)" |
		python3 -c 'import json, sys; print(len(json.load(sys.stdin)["displays"]), "results")'; hutch rm box`, "10 results", "100 results"},
	{"a task's output", 1000, 1 << 20, `printf '[[task]]\nid = "a"\ncommand = "head -c %d /dev/zero"' $0 > ~/p$0.toml
		hutch plan ~/p$0.toml >/dev/null; echo $(hutch plan output p$0 a | wc -c) bytes; hutch discard p$0 2>/dev/null || true`, "1000 bytes", "1048576 bytes"},
	{"the traced paths", 200, 2000, `hutch run --trace --name traced$0 --workspace readonly sh -c "for i in \$(seq $0); do true > file\$i; done 2>/dev/null; true" 2> ~/said
		echo $(hutch events traced$0 | grep -c '/file[0-9]') recorded, $(($(wc -c < ~/said) < 4000)) short`, "200 recorded, 1 short", "2000 recorded, 1 short"},
	{"the ports of -p auto", 10, 64, `hutch create box -p auto; hutch exec box -d python3 -c "
import socket, time
held = [socket.create_server(('127.0.0.1', 20000 + i)) for i in range($0)]
time.sleep(600)" >/dev/null
		published() { hutch stats box --json | python3 -c 'import json, sys; print(len(json.load(sys.stdin).get("ports") or []))'; }
		until [ $(published) -ge $(($0 < 64 ? $0 : 64)) ]; do sleep 0.2; done
		sleep 1; echo $(published) published; hutch rm box`, "10 published", "64 published"},
	{"the changed refs", 200, 2000, `git clone -q . ~/refs; cd ~/refs
		hutch run --name refs$0 sh -ec "seq -f \"create refs/heads/new%g \$(git commit-tree -m new HEAD^{tree})\" $0 | git update-ref --stdin" 2> ~/said
		out=$(git for-each-ref 'refs/heads/new*' | wc -l) # as many batches as there was time for
		echo $((out % 2000)) beside $((out >= 2000)) batches, $(($(wc -c < ~/said) < 4000)) short; head -c 500 ~/said
		hutch discard refs$0 2>/dev/null || true; cd; rm -rf refs`, "200 beside 0 batches, 1 short", "0 beside 1 batches, 1 short\nhutch: refused: refs/heads/new"},
	{"the open connections", 100, 4096, `ulimit -n $(ulimit -Hn); hutch run --route plain.test:80=$SERVER python3 -c "
import socket
held = []
for _ in range($0):
    try:
        s = socket.create_connection(('plain.test', 80)); s.send(b'GET / HTTP/1.1\r\nHost: plain.test\r\n\r\n')
        if b' 200 ' in s.recv(99): held.append(s)
    except ConnectionError: break
print(len(held), 'held')" 2>&1`, "100 held", "4096 held\nhutch: refused plain.test:80: the sandbox has too many connections open"},
}

func TestTenTimesTheHeavyLimits(t *testing.T) {
	l, inside := enterLane(t)
	if !inside {
		requireHost(t)
		testkit.Require(t, "/usr/bin/python3", "install python3")
		lanes[0].start(t, t.Name(), sharePrograms(t))
		return
	}
	counts := newTally()
	defer counts.save(t)
	u := newUser(t, l, counts)
	for program := range strings.FieldsSeq("mkdir rmdir rm ls seq xargs touch truncate wc head tail grep true python3") {
		testkit.Check(t, os.Symlink("/usr/bin/"+program, u.root+"/bin/"+program))
	}
	u.env = append(u.env, "SERVER="+testkit.ServeHTTP(t, func(http.ResponseWriter, *http.Request) {}))
	testkit.Check(t, u.live(plan{backend: "native", workspace: "live", commits: true, storesSecret: true}))
	for _, limit := range heavyLimits {
		if !chosen(t).MatchString(limit.what) {
			continue
		}
		try := func(size int, want string) {
			if r := u.try("sh", "-ec", limit.script, fmt.Sprint(size)); r.err != nil || !strings.Contains(r.stdout, want) {
				t.Errorf("%s of %d: want %q, got %.500q: %v", limit.what, size, want, r.stdout, r.err)
			}
		}
		try(limit.usual, limit.atUsual)
		try(10*limit.limit, limit.atTenfold)
	}
	testkit.Check(t, u.audit())
}
