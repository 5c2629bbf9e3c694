package testkit

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// PostgresServer is a real one of a test's own, on loopback.
type PostgresServer struct {
	URL string

	t            testing.TB
	bin, dir, at string
	process      *exec.Cmd
}

// Postgres starts one, and returns its URL.
func Postgres(t testing.TB) string { return StartPostgres(t).URL }

// StartPostgres starts one that ends with the test.
func StartPostgres(t testing.TB) *PostgresServer {
	t.Helper()
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(found) == 0 {
		found = []string{Require(t, "initdb", "install postgresql, or run .ci/install")}
	}
	dir, err := os.MkdirTemp("/tmp", "hutch-postgres-")
	Check(t, err)
	at := FreeAddress(t)
	p := &PostgresServer{URL: fmt.Sprintf("postgres://hutch@%s/postgres?sslmode=disable", at), t: t, bin: filepath.Dir(found[0]), dir: dir, at: at}
	t.Cleanup(func() {
		p.Stop()
		os.RemoveAll(dir)
	})
	if os.Geteuid() == 0 {
		Check(t, os.Chown(dir, nobody, nobody))
	}
	p.fill()
	p.Start()
	return p
}

// fill gives it an empty cluster. initdb takes a second, so where there is a folder to keep one in, later servers copy the first's.
func (p *PostgresServer) fill() {
	p.t.Helper()
	initdb := p.command("initdb", "--no-sync", "--auth=trust", "--username=hutch", "--encoding=UTF8", "--no-locale", "--wal-segsize=1", p.dir)
	if buildDir == "" {
		Check(p.t, run(initdb))
		return
	}
	template := buildOnce(p.t, "postgres", func(path string) error {
		return cmp.Or(run(initdb), run(exec.Command("/bin/cp", "-a", p.dir, path)))
	})
	if initdb.Process == nil {
		Check(p.t, run(exec.Command("/bin/cp", "-a", template+"/.", p.dir)))
	}
}

// nobody runs it for root, whom it refuses.
const nobody = 65534

func (p *PostgresServer) command(program string, args ...string) *exec.Cmd {
	command := exec.Command(filepath.Join(p.bin, program), args...)
	command.Dir, command.Env, command.SysProcAttr = "/", []string{}, &syscall.SysProcAttr{}
	if os.Geteuid() == 0 {
		command.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return command
}

// Start returns once it answers.
func (p *PostgresServer) Start() {
	p.t.Helper()
	host, port, _ := net.SplitHostPort(p.at)
	p.process = p.command("postgres", "-D", p.dir, "-h", host, "-p", port, "-k", "", "-F", "-B", "16MB")
	Check(p.t, p.process.Start())
	Eventually(p.t, "PostgreSQL answers", func() bool { return p.command("pg_isready", "-h", host, "-p", port).Run() == nil })
}

// Stop ends its connections too.
func (p *PostgresServer) Stop() {
	if p.process != nil {
		_ = p.process.Process.Signal(syscall.SIGINT)
		_ = p.process.Wait()
		p.process = nil
	}
}
