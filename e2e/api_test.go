//go:build linux

package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/testkit"
)

// client opens the user's state in this process, with a sandbox named box.
func (u *user) client(flags ...string) *hutch.Client {
	u.must(append([]string{"create", "box"}, flags...)...)
	u.t.Cleanup(func() { u.call("rm", "--force", "box") })
	client, err := hutch.Open(hutch.Options{Program: u.hutch, StateDir: u.abs("~/.local/state/hutch")})
	testkit.Check(u.t, err)
	return client
}

func reasonOf[T any](_ T, err error) string {
	reason, _ := hutch.Reason(err)
	return reason
}

func TestFilesAreReachedWithACommandsRights(t *testing.T) {
	u, ctx := newUser(t), t.Context()
	u.write(".env", "A=private")
	u.outside("printf hunter22 | hutch secret set WORD")
	files := u.client("-C", ".", "--reveal", "WORD").Files("box")
	read := func(path string, offset int64) string {
		file, err := files.Open(ctx, path, offset)
		testkit.Check(t, err)
		defer file.Close()
		data, err := io.ReadAll(file)
		testkit.Check(t, err)
		return string(data)
	}
	large := strings.Repeat("0123456789", 300_000)
	info, err := files.Write(ctx, "deep/large", strings.NewReader(large), hutch.WriteOptions{})
	testkit.Check(t, err)
	equal(t, fmt.Sprint(info.Path, info.Size), fmt.Sprint(u.abs("deep/large"), len(large)))
	equal(t, read("deep/large", 5), large[5:])
	equal(t, read(".env", 0), "")
	u.in("box", "echo is $WORD > ~/word; mkfifo ~/fifo 2>/dev/null || true; ln -s deep link")
	equal(t, read("~/word", 0), "is ********\n")

	equal(t, reasonOf(files.Write(ctx, "deep/large", strings.NewReader(large), hutch.WriteOptions{Exclusive: true})), hutch.ReasonPathExists)
	equal(t, reasonOf(files.Write(ctx, ".env", strings.NewReader(large), hutch.WriteOptions{})), hutch.ReasonDenied)
	equal(t, reasonOf(files.Open(ctx, u.write("~/diary", "private"), 0)), hutch.ReasonNoFile)
	equal(t, reasonOf(files.Open(ctx, "deep", 0)), hutch.ReasonWrongType)
	equal(t, reasonOf(files.Open(ctx, "/proc/self/maps", 0)), hutch.ReasonDenied)
	equal(t, reasonOf(files.Open(ctx, "/proc/1/exe", 0)), hutch.ReasonDenied)
	equal(t, reasonOf(files.List(ctx, "/proc/1/fd", 1)), hutch.ReasonDenied)
	u.in("box", "mkdir -p ~/d/e; ln -s d/e ~/l; echo beside > ~/d/f; ln -s /proc/1/environ ~/guest")
	equal(t, read("~/l/../f", 0), "beside\n")
	equal(t, reasonOf(files.Open(ctx, "~/guest", 0)), hutch.ReasonDenied)
	equal(t, reasonOf(files.MakeDir(ctx, "deep")), hutch.ReasonPathExists)
	_, err = files.Write(ctx, "deep/large", iotest.ErrReader(io.ErrNoProgress), hutch.WriteOptions{})
	equal(t, err, io.ErrNoProgress)
	equal(t, u.read("deep/large"), large)

	_, err = files.Move(ctx, "deep/large", "deep/er/moved")
	testkit.Check(t, err)
	list, err := files.List(ctx, ".", 2)
	testkit.Check(t, err)
	var got []string
	for _, entry := range list {
		got = append(got, strings.TrimPrefix(entry.Path, u.project)+" "+entry.Type+entry.Link)
	}
	equal(t, strings.Join(got, ","), "/.env file,/deep dir,/deep/er dir,/link dirdeep")
	testkit.Check(t, files.Remove(ctx, "deep"))
	equal(t, reasonOf(files.Stat(ctx, "deep")), hutch.ReasonNoFile)
}

func TestACommandIsJoinedAndLeft(t *testing.T) {
	u, ctx := newUser(t), t.Context()
	u.needs("curl", "curl")
	u.outside("printf hunter22 | hutch secret set WORD --host api.test")
	client := u.client()
	shell := hutch.Join{Label: "shell", Start: &hutch.Exec{Args: []string{"sh"}}, Alone: true, Secrets: []string{"WORD"}}
	ask := func(j *hutch.Joint, script string) string {
		fmt.Fprintln(j, script)
		data, stderr, err := j.Next()
		return fmt.Sprint(string(data), stderr, err)
	}
	first, err := client.Join(ctx, "box", shell)
	testkit.Check(t, err)
	contains(t, fmt.Sprint(first.New, first.Env), "true [WORD=hutch")
	equal(t, ask(first, "kept=1; curl -s http://other.test >/dev/null; echo $$"), fmt.Sprint(first.PID, "\nfalse <nil>"))

	impatient, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	_, err = client.Join(impatient, "box", shell)
	equal(t, err, context.DeadlineExceeded)
	result, err := first.Leave()
	testkit.Check(t, err)
	contains(t, fmt.Sprint(result.Refusals), "other.test")

	second, err := client.Join(ctx, "box", shell)
	testkit.Check(t, err)
	equal(t, ask(second, "trap 'echo interrupted > note' INT; echo $kept >&2; sleep 600"), "1\ntrue <nil>")
	testkit.Eventually(t, "it sleeps", func() bool { return strings.Contains(u.in("box", "cat /proc/[0-9]*/comm"), "sleep") })
	second.Close()

	third, err := client.Join(ctx, "box", shell)
	testkit.Check(t, err)
	equal(t, ask(third, "cat note; exit 3"), "interrupted\nfalse <nil>")
	_, _, err = third.Next()
	equal(t, err, io.EOF)
	result, _ = third.Leave()
	equal(t, fmt.Sprint(third.New, result.Status, result.Refusals), "false 3 []")
	equal(t, reasonOf(client.Join(ctx, "box", hutch.Join{Label: "shell"})), hutch.ReasonNotFound)
	_, err = client.Join(ctx, "box", hutch.Join{Start: &hutch.Exec{Args: []string{"no-such"}}})
	equal(t, errors.Is(err, exec.ErrNotFound), true)
}

func TestAPortIsDialledWithoutBeingPublished(t *testing.T) {
	u := newUser(t)
	u.needs("socat", "socat")
	client := u.client()
	equal(t, reasonOf(client.Dial(t.Context(), "box", 7000)), hutch.ReasonNoFile)
	u.must("exec", "box", "-d", "socat", "tcp-listen:7000,fork", "exec:cat")
	var conn net.Conn
	testkit.Eventually(t, "it listens", func() bool {
		conn, _ = client.Dial(t.Context(), "box", 7000)
		return conn != nil
	})
	defer conn.Close()
	fmt.Fprintln(conn, "hello")
	line, _ := bufio.NewReader(conn).ReadString('\n')
	equal(t, line, "hello\n")
}

func TestAStopEndsThoseWhoJoinWithASecret(t *testing.T) {
	u := newUser(t)
	u.outside("printf hunter22 | hutch secret set WORD --host api.test")
	client := u.client()
	ctx, cancel := context.WithCancel(t.Context())
	var joining sync.WaitGroup
	for range 6 {
		joining.Go(func() {
			for ctx.Err() == nil {
				if j, err := client.Join(ctx, "box", hutch.Join{Label: "cat", Start: &hutch.Exec{Args: []string{"cat"}}, Secrets: []string{"WORD"}}); err == nil {
					j.Close()
				}
			}
		})
	}
	for range 4 {
		time.Sleep(50 * time.Millisecond)
		patient, done := context.WithTimeout(ctx, testkit.Patience)
		testkit.Check(t, client.Stop(patient, "box"))
		done()
	}
	cancel()
	joining.Wait()
}
