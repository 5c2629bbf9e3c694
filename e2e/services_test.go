//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hutch/hutch/internal/testkit"
)

func TestPostgresIsReachedOnlyByItsOwner(t *testing.T) {
	u := newOwner(t)
	servers, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	if len(servers) == 0 {
		testkit.Missing(t, "PostgreSQL; install postgresql")
	}
	u.path = append(u.path, filepath.Dir(servers[0]))
	u.must("create", "app", "--service=postgres", "--net=off")
	const ask = `psql "$DATABASE_URL" -Atc 'select answer from notes'`
	equal(t, u.in("app", `psql -qc 'create table notes as select 42 as answer'; `+ask), "42")

	url := u.in("app", "echo $DATABASE_URL")
	for _, try := range []string{url, "postgres://postgres@127.0.0.1:5432/postgres"} {
		u.refused(ask, "-e", "DATABASE_URL="+try, "--net=open")
	}
	_, err := net.Dial("tcp", "127.0.0.1:5432")
	equal(t, errors.Is(err, syscall.ECONNREFUSED), true)
	contains(t, u.refused(ask, "--service=postgres").stderr, `"notes" does not exist`)

	u.must("sleep", "app")
	equal(t, u.in("app", ask), "42")
	contains(t, u.must("ps", "app"), "1   running", "[service postgres]")
	equal(t, u.ps("app")[0].RSS > 0, true)
	contains(t, u.rejects("kill", "app", "1"), "is the service postgres")
	u.must("stop", "app")
	equal(t, u.ps("app")[0].State, "exited")
	contains(t, u.must("logs", "app"), "ready to accept connections")
	equal(t, u.in("app", ask), "42")
	equal(t, strings.Count(u.must("logs", "app", "1"), "ready to accept connections") > 1, true)
	u.call("exec", "app", "psql", "-c", "copy notes to program 'kill -INT $(head -1 postmaster.pid)'")
	testkit.Eventually(t, "its end is told", func() bool {
		return strings.Contains(u.call("exec", "app", "sh", "-c", ask).stderr, "the service postgres is down")
	})
	list := u.ps("app")
	equal(t, fmt.Sprint(len(list), list[0].Service, list[0].State), "1postgresexited")
	u.must("rm", "app")
	equal(t, u.outside("find ~/.local/state -name PG_VERSION"), "")
}

func TestRedisExportsItsURL(t *testing.T) {
	u := newUser(t)
	u.needs("redis-server", "redis-server", "redis-cli")
	equal(t, u.inside(`redis-cli -u "$REDIS_URL" incr visits`, "--service=redis"), "1")
}

func TestACommandIsAServiceOnceItIsHealthy(t *testing.T) {
	u := newOwner(t)
	u.needs("curl", "curl")
	u.write("page", "from the project")
	u.write(".env", "KEY=private")
	u.write("hutch.toml", `[services.mock-api]
command = ["sh", "-c", "(sleep 0.5; touch /tmp/warm) & touch escaped; exec python3 -m http.server $PORT"]
port = 8000
env = ["PORT=8000"]
ready = ["ls", "/tmp/warm"]
variable = "API"
`)
	contains(t, u.try("echo $API").stderr, "its service will not apply")
	u.must("trust", "--yes")
	equal(t, u.inside("echo $API $MOCK_API_URL; curl -s $API/page $API/.env; test ! -e escaped"), "http://mock-api:8000 http://mock-api:8000\nfrom the project")
	contains(t, u.must("explain"), "mock-api:8000")
	contains(t, u.refused("curl -f $API/page", "--deny=mock-api").stderr, "deny mock-api")

	for definition, want := range map[string]string{
		`{"command": ["sh", "-c", "echo out of order; exit 3"], "port": 1}`:                                     "status 3; it last said: out of order",
		`{"command": ["sleep", "60"], "port": 1, "wait": "200ms"}`:                                              "not healthy on port 1 within 200ms",
		`{"command": ["python3", "-m", "http.server", "81"], "port": 81, "ready": ["ls", "/no"], "wait": "1s"}`: "not healthy",
		`{"command": ["python3", "-m", "http.server", "81"], "port": 81, "ready": ["no-such"]}`:                 "no-such: command not found",
		`{"command": "one text", "port": 1}`:                                                                    "command cannot be that string",
		`{"comand": ["true"]}`:                                                                                  `there is no key "comand"`,
	} {
		contains(t, u.rejects("run", "--policy=/dev/null", "--service=bad="+definition, "touch", "ran"), want)
	}
	contains(t, u.rejects("run", "--service=mongo", "touch", "ran"), "[services.mongo]")
	equal(t, u.outside("test ! -e ran; ls ~/.local/state/hutch/scratch"), "")
}

func TestAServicesLogIsMaskedAndItIsNoCommand(t *testing.T) {
	u := newOwner(t)
	u.needs("curl", "curl")
	u.outside("echo db-password-1 | hutch secret set DB")
	u.must("create", "box", "--reveal", "DB", `--service=web={"command": ["python3", "-u", "-m", "http.server", "81"], "port": 81}`)
	u.in("box", "curl -s $WEB_URL/$DB/end")
	u.awaitLog("box", "1", "/end")
	contains(t, u.must("logs", "box", "--follow"), "GET /*************/end")
	u.must("stop", "box")
	equal(t, u.outside("grep -rl db-password ~ || true"), "")
	contains(t, u.rejects("kill", "box", "1"), "is the service web")
}

func webImage(t *testing.T) string {
	config := v1.Config{Entrypoint: []string{"httpd", "-f"}, Cmd: []string{"-p", "8080"}, WorkingDir: "/site", ExposedPorts: map[string]struct{}{"8080/tcp": {}}}
	return testkit.ServeRegistry(t, false).Push("web", testkit.Image(t, config, testkit.Busybox(t), testkit.Tar(t, file{Name: "site/index.html", Content: "served"})))
}

func TestAnImageIsAService(t *testing.T) {
	u := newUser(t)
	u.importBusybox()
	equal(t, u.inside("wget -qO- $WEB_URL", "--backend=native:small", fmt.Sprintf(`--service=web={"image": %q}`, webImage(t))), "served")
}

func TestAContainersServiceGoesWithIt(t *testing.T) {
	u, engine := withEngine(t)
	box, image := unique(), webImage(t)
	u.must("create", box, inContainer, fmt.Sprintf(`--service=web={"image": %q}`, image))
	equal(t, u.in(box, "wget -qO- $WEB_URL"), "served")
	equal(t, len(strings.Fields(containersOf(engine, box))), 2)
	u.must("rm", box)
	u.must("image", "rm", image)
	equal(t, containersOf(engine, box), "")
}
