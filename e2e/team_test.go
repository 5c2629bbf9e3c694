//go:build linux

package e2e

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/testkit"
)

const acme = "/v1/orgs/acme"

// newAcme returns a server as the owner of an organisation, which also has the members ada and bob.
func newAcme(t *testing.T, flags ...string) (owner, ada, bob *daemon) {
	u := newOwner(t)
	u.setenv("HUTCH_HOME=" + u.root + "/state")
	return u.hutchd(flags...).foundAcme()
}

func (d *daemon) foundAcme() (owner, ada, bob *daemon) {
	d.u.operate("org", "add", "acme", "--owner", "owner@acme.test")
	owner = d.as("owner@acme.test")
	owner.ok("POST", acme+"/members", `{"email": "ada@acme.test"}`)
	owner.ok("POST", acme+"/members", `{"email": "bob@acme.test"}`)
	return owner, d.as("ada@acme.test"), d.as("bob@acme.test")
}

func asked[T any](d *daemon, method, path, body string) (value T) {
	d.u.t.Helper()
	testkit.Check(d.u.t, json.Unmarshal([]byte(d.ok(method, path, body)), &value))
	return value
}

// shell returns all that a script has printed in a sandbox.
func (d *daemon) shell(sandbox, script string) string {
	d.u.t.Helper()
	body, _ := json.Marshal(map[string]any{"args": []string{"sh", "-c", "exec 2>&1; " + script}})
	return strings.TrimSpace(asked[struct{ Stdout string }](d, "POST", "/v1/sandboxes/"+sandbox+"/exec", string(body)).Stdout)
}

func (d *daemon) sandboxNames() (names []string) {
	for _, s := range asked[struct{ Items []struct{ Name string } }](d, "GET", "/v1/sandboxes", "").Items {
		names = append(names, s.Name)
	}
	return names
}

// database opens the server's, as somebody would who has only that.
func (u *user) database() (db *sql.DB, isPostgres bool) {
	driver, address := "pgx", u.variable("HUTCHD_DATABASE")
	if address == "" {
		driver, address = "sqlite", "file:"+u.variable("HUTCH_HOME")+"/server/hutchd.db?_pragma=busy_timeout(10000)"
	}
	db, err := sql.Open(driver, address)
	testkit.Check(u.t, err)
	u.t.Cleanup(func() { db.Close() })
	return db, driver == "pgx"
}

func (u *user) tryToOperate(args ...string) result {
	return u.finish(u.command(testkit.Build(u.t, "cmd/hutchd", false), args...))
}

func TestAnOrganisationKeepsItsRules(t *testing.T) {
	t.Parallel()
	owner, ada, bob := newAcme(t)
	u := owner.u
	equal(t, owner.ok("POST", acme+"/members", `{"email": " ADA@acme.test", "role": "admin"}`), owner.ok("POST", acme+"/members", `{"email": "ada@acme.test"}`))
	ada.gives(http.StatusForbidden, "POST", acme+"/members", `{"email": "eve@acme.test"}`, "takes the role admin")
	owner.gives(http.StatusBadRequest, "POST", acme+"/members", `{"email": "Eve <eve@acme.test>\u0000"}`, "not an email")
	u.operate("org", "add", "other", "--owner", "boss@other.test")
	owner.gives(http.StatusConflict, "POST", acme+"/members", `{"email": "boss@other.test"}`, "another organisation")
	contains(t, u.tryToOperate("org", "add", "third", "--owner", "ada@acme.test").stderr, "another organisation")
	equal(t, u.operate("org", "ls"), "acme\nother")

	const me = acme + "/members/owner@acme.test"
	owner.gives(http.StatusConflict, "PATCH", me, `{"role": "admin"}`, "last owner")
	owner.gives(http.StatusConflict, "POST", me+"/offboard", `{}`, "last owner")
	owner.ok("PATCH", acme+"/members/ada@acme.test", `{"role": "admin"}`)
	ada.gives(http.StatusForbidden, "PATCH", acme+"/members/ada@acme.test", `{"role": "owner"}`)
	ada.gives(http.StatusForbidden, "POST", me+"/offboard", `{"successor": "ada@acme.test"}`)
	ada.gives(http.StatusForbidden, "POST", acme+"/keys", `{"name": "his", "scopes": ["run"], "member": "bob@acme.test"}`, "each makes their own")

	// Two owners who demote each other at once leave one.
	for range 10 {
		u.operate("member", "role", "owner@acme.test", "owner")
		u.operate("member", "role", "bob@acme.test", "owner")
		var both sync.WaitGroup
		both.Go(func() { owner.request("PATCH", acme+"/members/bob@acme.test", `{"role": "member"}`) })
		both.Go(func() { bob.request("PATCH", me, `{"role": "member"}`) })
		both.Wait()
		equal(t, strings.Count(ada.ok("GET", acme+"/members", ""), `"role":"owner"`), 1)
	}
}

func TestAKeyHasItsScopesUntilItEnds(t *testing.T) {
	t.Parallel()
	owner, ada, bob := newAcme(t)
	keyed := func(maker *daemon, body string) (*daemon, team.Key) {
		made, holder := asked[team.Key](maker, "POST", acme+"/keys", body), *maker
		holder.key = made.Token
		return &holder, made
	}
	runner, key := keyed(ada, `{"name": "ci", "scopes": ["run"]}`)
	runner.ok("POST", "/v1/sandboxes", `{"name": "box"}`)
	runner.gives(http.StatusForbidden, "POST", acme+"/keys", `{"name": "more", "scopes": ["run"]}`, "lacks the scope manage")
	manager, short := keyed(ada, `{"name": "short", "scopes": ["manage"], "lifetime": 600}`)
	manager.gives(http.StatusForbidden, "POST", acme+"/keys", `{"name": "more", "scopes": ["run"]}`, "more scopes")
	if _, child := keyed(manager, `{"name": "child", "scopes": ["read"]}`); child.Expires.IsZero() || child.Expires.Sub(short.Expires).Seconds() > 1 {
		t.Errorf("a key that ends at %v made one that ends at %v", short.Expires, child.Expires)
	}
	brief, _ := keyed(ada, `{"name": "brief", "scopes": ["read"], "lifetime": 1}`)
	lacks(t, bob.ok("GET", acme+"/keys", ""), key.ID)
	lacks(t, owner.ok("GET", acme+"/keys", ""), key.Token)
	bob.gives(http.StatusNotFound, "DELETE", acme+"/keys/"+key.ID, "")

	streamed := make(chan string)
	go func() {
		_, reply := runner.request("POST", "/v1/sandboxes/box/exec/stream", `{"args": ["sh", "-c", "touch begun; sleep 100"]}`)
		streamed <- reply
	}()
	testkit.Eventually(t, "the stream has begun", func() bool { return ada.shell("box", "ls") == "begun" })
	owner.ok("DELETE", acme+"/keys/"+key.ID, "")
	runner.gives(http.StatusUnauthorized, "GET", "/v1/me", "")
	contains(t, <-streamed, "the credential has ended")
	brief.awaitStatus(http.StatusUnauthorized, "/v1/me", "")
}

func TestEachMemberHasSandboxesOfTheirOwn(t *testing.T) {
	t.Parallel()
	owner, ada, bob := newAcme(t)
	u := owner.u
	equal(t, len(ada.sandboxNames()), 0)
	ada.shell("personal", "echo hers > ~/note")
	contains(t, bob.shell("personal", "cat ~/note"), "No such file")
	equal(t, bob.shell("personal", "ls -A "+u.variable("HUTCH_HOME")+" 2>/dev/null"), "")
	ada.ok("PUT", "/v1/secrets/TOKEN?scope=sandbox:personal", `{"value": "her-own-secret"}`)
	contains(t, ada.ok("GET", "/v1/secrets", ""), "TOKEN")
	equal(t, strings.TrimSpace(bob.ok("GET", "/v1/secrets", "")), "[]")
	bob.gives(http.StatusForbidden, "PUT", "/v1/secrets/TOKEN?scope=user", `{"value": "for-everybody"}`)
	equal(t, u.states(), "")

	_, origin, cookie := ada.previewLink("personal", `{"port": 8000}`)
	_, his, _ := bob.previewLink("personal", `{"port": 8000}`)
	contains(t, ada.browse("GET", origin, "", "Cookie", cookie), "nothing listens")
	contains(t, ada.browse("GET", origin, "", "X-API-Key", ada.key), "nothing listens")
	contains(t, ada.browse("GET", his, "", "Cookie", cookie), "needs a credential")
	contains(t, ada.browse("GET", his, "", "X-API-Key", ada.key), "needs a credential")

	made := asked[struct{ SandboxID, EnvdAccessToken string }](ada, "POST", "/sandboxes", `{"templateID": "base"}`)
	ada.ok("GET", "/health", "", "Authorization", "", "E2b-Sandbox-Id", made.SandboxID, "X-Access-Token", made.EnvdAccessToken)

	owner.end(syscall.SIGKILL)
	ada.url = u.hutchd().url
	equal(t, ada.shell("personal", "cat ~/note"), "hers")
	contains(t, ada.ok("GET", "/v2/sandboxes", ""), made.SandboxID)
	ada.atTerminal().must("rm", "personal")
	equal(t, ada.atTerminal().in("personal", "ls ~ | wc -l"), "0")
}

// atTerminal returns the user with the CLI pointed at the server.
func (d *daemon) atTerminal() *user {
	remote := *d.u
	remote.env = append(slices.Clone(remote.env), "HUTCH_SERVER="+d.url, "HUTCH_TOKEN="+d.key)
	return &remote
}

func TestMembersShareImagesAndWorkOnEveryLocalWall(t *testing.T) {
	t.Parallel()
	owner, ada, bob := newAcme(t)
	u := owner.u
	u.importBusybox()
	for name, backend := range map[string]string{"on-image": "native:small", "landlocked": "landlock"} {
		ada.ok("POST", "/v1/sandboxes", fmt.Sprintf(`{"name": %q, "policy": {"backend": %q}}`, name, backend))
		equal(t, ada.shell(name, "echo work > file; cat file; cat "+u.variable("HUTCH_HOME")+"/server/keys 2>/dev/null"), "work")
	}
	u.must("image", "rm", "small")
	ada.ok("POST", "/v1/sandboxes/on-image/stop", "")
	equal(t, ada.shell("on-image", "cat file"), "work")
	owner.awaitStep(asked[team.Handover](owner, "POST", leaver+"/offboard", toBob).ID, team.Done)
	equal(t, len(bob.sandboxNames()), 2)
	for _, name := range bob.sandboxNames() {
		equal(t, bob.shell(name, "cat file"), "work")
	}
}

func TestAMemberCannotWidenTheCeiling(t *testing.T) {
	t.Parallel()
	site := testkit.ServeTLS(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "reached") })
	policy := testkit.Write(t, testkit.TempDir(t)+"/policy.toml", fmt.Sprintf("route = [%q]\nca = [%q]\n", site.Route("site.test"), site.CA))
	owner, ada, bob := newAcme(t, "--policy", policy, "--permit", "ro")
	owner.u.needs("curl", "curl")
	const fetch = "curl -s https://site.test/"
	ada.ok("POST", "/v1/sandboxes", `{"name": "early", "policy": {"net": "open", "allow": ["wide.test"], "memory": "1g"}}`)
	equal(t, ada.shell("early", fetch), "reached")
	const unlisted = "curl -s http://unlisted.test/"
	bob.ok("POST", "/v1/sandboxes", `{"name": "listed", "policy": {"net": "list"}}`)
	contains(t, bob.shell("listed", unlisted), "hutch allow listed unlisted.test")
	ada.gives(http.StatusForbidden, "POST", "/v1/sandboxes", `{"policy": {"ro": ["/etc"]}}`, "not for members")

	bob.ok("POST", "/v1/sandboxes", `{"name": "boosted", "policy": {"memory": "100m"}}`)
	bob.ok("POST", "/v1/sandboxes/boosted/boost", "")
	bob.ok("POST", "/v1/sandboxes", `{"name": "lent"}`)
	bob.ok("PUT", "/v1/secrets/A?scope=sandbox:lent", `{"value": "his-own-secret"}`)
	bob.ok("POST", "/v1/sandboxes/lent/processes", `{"args": ["sleep", "1000"], "secrets": ["A@wide.test"], "restart": true}`)

	owner.gives(http.StatusForbidden, "PATCH", acme, `{"policy": {"memory": "900000g"}}`, "over its limits")
	owner.gives(http.StatusBadRequest, "PATCH", acme, `{"policy": {"route": ["a.test:1=127.0.0.1:1"]}}`, "cannot have the key")
	owner.gives(http.StatusBadRequest, "PATCH", acme, `{"policy": {"deny": ["@nothing"]}}`, "@nothing")
	owner.gives(http.StatusBadRequest, "PATCH", acme, `{"policy": {"net": "off"}, "quota": {"memory": "lots"}}`)
	contains(t, ada.ok("GET", acme, ""), `"policy":{}`)
	owner.ok("PATCH", acme, `{"policy": {"net": "ask"}}`)
	waited, terminal := "", ada.atTerminal()
	testkit.Eventually(t, "a connection waits", func() bool {
		waited = terminal.call("exec", "early", "curl", "-sm1", "http://"+unique()+".test/").stderr
		return strings.Contains(waited, "waits for")
	})
	contains(t, waited, "only the organisation's policy can allow")
	lacks(t, waited+terminal.must("events", "early"), "hutch allow", "your answer")
	owner.ok("PATCH", acme, `{"policy": {"net": "list", "allow": ["docs.test"], "deny": ["site.test"], "pids": 99}, "quota": {"sandboxes": 2}}`)
	lacks(t, owner.ok("PATCH", acme, `{"policy": {"memory": "512m", "pids": null}, "quota": {"tokens_per_day": 5}}`), "pids")

	contains(t, bob.ok("GET", "/v1/sandboxes/boosted", ""), `"boosted":false`)
	equal(t, strings.TrimSpace(bob.ok("GET", "/v1/sandboxes/lent/processes", "")), "[]")
	bob.ok("DELETE", "/v1/sandboxes/lent", "")
	refusal := bob.shell("listed", unlisted)
	contains(t, refusal, "hutch refused", "only the organisation's policy can allow more")
	lacks(t, refusal, "hutch allow", "--allow")
	bob.ok("DELETE", "/v1/sandboxes/listed", "")
	lacks(t, ada.shell("early", fetch), "reached")
	explained := ada.ok("GET", "/v1/sandboxes/early/explain", "")
	contains(t, explained, "docs.test")
	lacks(t, explained, "wide.test")
	contains(t, ada.ok("GET", "/v1/sandboxes/early", ""), `"memory":536870912`)
	for _, wider := range []string{`{"net": "open"}`, `{"allow": ["wide.test"]}`, `{"memory": "1g"}`, `{"secret": ["A@wide.test"]}`} {
		ada.gives(http.StatusForbidden, "POST", "/v1/sandboxes", `{"policy": `+wider+`}`)
		ada.gives(http.StatusForbidden, "PATCH", "/v1/sandboxes/early", `{"policy": `+wider+`}`)
	}
	ada.gives(http.StatusForbidden, "POST", "/v1/sandboxes/early/allow", `{"rule": "wide.test"}`)
	ada.gives(http.StatusForbidden, "POST", "/v1/sandboxes/early/boost", "")
	ada.ok("PATCH", "/v1/sandboxes/early", `{"reset": ["deny", "memory", "net"]}`)
	lacks(t, ada.shell("early", fetch), "reached")
	contains(t, ada.ok("GET", "/v1/sandboxes/early", ""), `"memory":536870912`)

	ada.ok("POST", "/v1/sandboxes", `{"name": "second", "policy": {"memory": "256m", "net": "off"}}`)
	ada.gives(http.StatusTooManyRequests, "POST", "/v1/sandboxes", `{}`, "your quota is 2")
	ada.gives(http.StatusTooManyRequests, "POST", "/v1/sandboxes/early/fork", `{"name": "third"}`)
	bob.ok("POST", "/v1/sandboxes", `{}`)
	owner.ok("PATCH", acme+"/members/ada@acme.test", `{"quota": {"sandboxes": 3, "memory": "128m"}}`)
	ada.ok("POST", "/v1/sandboxes", `{"name": "third"}`)
	for _, name := range ada.sandboxNames() {
		contains(t, ada.ok("GET", "/v1/sandboxes/"+name, ""), `"memory":134217728`)
	}
}

func TestAnEditedAuditTrailIsDetected(t *testing.T) {
	t.Parallel()
	owner, _, _ := newAcme(t)
	u := owner.u
	db, isPostgres := u.database()
	run := func(statements ...string) {
		t.Helper()
		for _, statement := range statements {
			_, err := db.Exec(statement)
			testkit.Check(t, err)
		}
	}
	run(`CREATE TABLE early_head AS SELECT * FROM audit_head`)
	owner.ok("PATCH", acme+"/members/ada@acme.test", `{"role": "admin"}`)
	intact := u.operate("audit", "verify")
	head := intact[strings.LastIndexByte(intact, ' ')+1:]
	exported := u.operate("audit", "export")
	contains(t, exported, `"action":"org.make"`, `"action":"key.make"`, `"action":"member.role","target":"ada@acme.test","detail":"member to admin"`, head)
	lacks(t, exported, owner.key)
	elsewhere := *u
	elsewhere.env = append(slices.Clone(u.env), "HUTCH_HOME="+u.root+"/mistyped", "HUTCHD_DATABASE=")
	contains(t, elsewhere.tryToOperate("audit", "verify").stderr, "there is no database")

	for _, statement := range []string{`UPDATE audit SET actor = 'nobody'`, `DELETE FROM audit`} {
		_, err := db.Exec(statement)
		contains(t, fmt.Sprint(err), "append-only")
	}
	if isPostgres {
		run(`DROP TRIGGER audit_no_update ON audit`)
	} else {
		run(`DROP TRIGGER audit_no_update`, `DROP TRIGGER audit_no_delete`)
	}
	run(`CREATE TABLE whole AS SELECT * FROM audit`, `CREATE TABLE whole_head AS SELECT * FROM audit_head`)
	const dropLast = `DELETE FROM audit WHERE action = 'member.role'`
	for says, edit := range map[string][]string{
		"entry 3 is not as it was written": {`UPDATE audit SET target = 'another' WHERE seq = 3`},
		"entry 4 follows entry 2":          {`DELETE FROM audit WHERE seq = 3`},
		"were written":                     {dropLast},
		"its head":                         {dropLast, `UPDATE audit_head SET seq = seq - 1, hash = (SELECT hash FROM audit ORDER BY seq DESC LIMIT 1)`},
		"before its end":                   {dropLast, `UPDATE audit_head SET seq = 0, hash = '', seal = ''`},
		"no entry with the hash":           {dropLast, `DELETE FROM audit_head`, `INSERT INTO audit_head SELECT * FROM early_head`},
	} {
		run(edit...)
		refused := u.tryToOperate("audit", "verify", "--head", head)
		equal(t, refused.status, 1)
		contains(t, refused.stderr, "has been changed", says)
		run(`DELETE FROM audit`, `INSERT INTO audit SELECT * FROM whole`, `DELETE FROM audit_head`, `INSERT INTO audit_head SELECT * FROM whole_head`)
		equal(t, u.operate("audit", "verify", "--head", head), intact)
	}
}

func TestTheServersVaultOutlivesItsOldKey(t *testing.T) {
	t.Parallel()
	u := newOwner(t)
	first, second := strings.Repeat("1", 64), strings.Repeat("2", 64)
	file := u.write("~/keys", first+"\r\n")
	d := u.hutchd("--key-file", file)
	contains(t, u.tryToOperate("vault", "rotate", "--key-file", file).stderr, "in use already")
	u.write("~/keys", first+"\n"+second)
	contains(t, u.operate("vault", "rotate", "--key-file", file), "sealed anew")
	u.write("~/keys", first)
	contains(t, u.tryToOperate("audit", "verify", "--key-file", file).stderr, "lacks the key")
	u.write("~/keys", "password")
	contains(t, u.tryToOperate("audit", "verify", "--key-file", file).stderr, "not a key file")
	u.write("~/keys", second)
	contains(t, u.operate("audit", "verify", "--key-file", file), "intact")
	d.ok("POST", "/sandboxes", `{"templateID": "base"}`)
}

func TestMembersShareTheMachineAndLearnNoNames(t *testing.T) {
	t.Parallel()
	u := newOwner(t)
	u.setenv("HUTCH_HOME=" + u.root + "/state")
	testkit.Write(t, u.root+"/state/config.toml", "[admission]\nawake = 1\nwait = '5s'\n")
	_, ada, bob := u.hutchd().foundAcme()
	ada.ok("POST", "/v1/sandboxes", `{"name": "merger"}`)
	ada.gives(http.StatusNotFound, "POST", "/v1/sandboxes/caf%E9/stop", "")
	bob.shell("personal", "true")
	contains(t, ada.ok("GET", "/v1/sandboxes/merger", ""), `"state":"asleep"`)
	ada.ok("POST", "/v1/sandboxes/merger/processes", `{"args": ["sh", "-c", "while sleep 0.05; do seq 100000; done"]}`)
	testkit.Eventually(t, "hers is at work", func() bool { return !strings.Contains(ada.ok("GET", "/v1/sandboxes/merger", ""), "idle_since") })
	status, reply := bob.request("POST", "/v1/sandboxes/personal/wake", "")
	equal(t, status, http.StatusTooManyRequests)
	contains(t, reply, "1 of other people's")
	lacks(t, reply, "merger")

	// The vault's key is everybody's, so nobody's first secret makes another.
	ada.ok("PUT", "/v1/secrets/A?scope=sandbox:merger", `{"value": "her-own-secret"}`)
	u.outside("mv $HUTCH_HOME/vault/key ~/key")
	bob.gives(http.StatusBadRequest, "PUT", "/v1/secrets/A?scope=sandbox:personal", `{"value": "his-own-secret"}`, "missing or damaged")
	u.outside("mv ~/key $HUTCH_HOME/vault/key")
	bob.ok("PUT", "/v1/secrets/A?scope=sandbox:personal", `{"value": "his-own-secret"}`)
}

func TestTheOperatorsLaterBackendIsAFloor(t *testing.T) {
	t.Parallel()
	owner, ada, _ := newAcme(t)
	u := owner.u
	owner.ok("PATCH", acme, `{"policy": {"backend": "native"}}`)
	contains(t, ada.ok("POST", "/v1/explain", `{}`), `"backend":"native"`)
	owner.end(syscall.SIGTERM)
	d := u.hutchd("--policy", u.write("~/policy.toml", "backend = 'landlock'"))
	contains(t, ada.through(d).ok("POST", "/v1/explain", `{}`), `"backend":"landlock"`)

	d.end(syscall.SIGTERM)
	testkit.Write(t, u.variable("HUTCH_HOME")+"/config.toml", "backend = 'kubernetes:tools'")
	ada.through(u.hutchd()).gives(http.StatusForbidden, "POST", "/v1/sandboxes", `{"policy": {"backend": "native"}}`, "another kind of backend")
}

func TestANameThatPostgreSQLRefusesHoldsUpNoLease(t *testing.T) {
	t.Parallel()
	u, _ := newCompany(t)
	d := u.hutchd()
	d.gives(http.StatusNotFound, "POST", "/v1/sandboxes/caf%E9/stop", "")
	d.ok("POST", "/v1/sandboxes", `{"name": "box", "lease": 2}`)
	u.awaitStates("")
}
