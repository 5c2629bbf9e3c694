//go:build linux

package e2e

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// A documentedLimit is tried at its usual size, which must work, and at ten times the limit, which must be refused.
type documentedLimit struct {
	what string
	// limit is a little under the documented one where ten times that would meet an outer limit first.
	usual, limit int
	// says is a phrase of the refusal, which neither the input nor a status could hold.
	says string
	// try returns the refusal, or "". Where what is too much is cut, it returns what it can tell of the cut.
	try func(size int) string
}

// tryTenfold also checks after each refusal that kept returns what it did before.
func tryTenfold(t *testing.T, kept func() string, limits []documentedLimit) {
	t.Helper()
	for _, l := range limits {
		if refusal := l.try(l.usual); refusal != "" {
			t.Errorf("%s of %d is refused: %.500s", l.what, l.usual, refusal)
		}
		before := kept()
		refusal := l.try(10 * l.limit)
		t.Logf("%s: %.400s", l.what, refusal)
		// A long one would be an echo of the input.
		if !strings.Contains(refusal, l.says) || len(refusal) > 2000 {
			t.Errorf("%s of %d: want a short refusal with %q, got %d bytes: %.500s", l.what, 10*l.limit, l.says, len(refusal), refusal)
		}
		if after := kept(); after != before {
			t.Errorf("%s: the refusal has changed %.500q into %.500q", l.what, before, after)
		}
	}
}

// heavy returns limits that cost too much for every run, in the long form only.
func heavy(limits ...documentedLimit) []documentedLimit {
	if !testkit.Long() {
		return nil
	}
	return limits
}

// unlessAll says how much is left of something that may have been cut.
func unlessAll(got, asked int) string {
	if got == asked {
		return ""
	}
	return fmt.Sprintf("only %d are left", got)
}

func letters(count int) string { return strings.Repeat("x", count) }

// numbered repeats a format that takes the number.
func numbered(count int, format, between string) string {
	parts := make([]string, count)
	for i := range parts {
		parts[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(parts, between)
}

// padded ends a text with a comment, up to a size.
func padded(text string, size int) string { return text + "\n#" + letters(size-len(text)-3) + "\n" }

// upTo asks for something until it has done so count times in all, and returns the last refusal.
func upTo(ask func(number int) string) func(count int) string {
	asked := 0
	return func(count int) (refusal string) {
		for ; asked < count; asked++ {
			refusal = cmp.Or(ask(asked), refusal)
		}
		return refusal
	}
}

// refusal returns what a hutch command says if it fails.
func (u *user) refusal(stdin string, args ...string) string {
	command := u.command(u.hutch, args...)
	command.Stdin = strings.NewReader(stdin)
	if r := u.finish(command); r.status != 0 {
		return fmt.Sprint("status ", r.status, ": ", r.stdout, r.stderr)
	}
	return ""
}

// sparse makes a file that takes no room.
func (u *user) sparse(path string, size int) string {
	path = u.write(path, "")
	testkit.Check(u.t, os.Truncate(path, int64(size)))
	return path
}

// unless2xx takes an answer that begins with its status.
func unless2xx(answer string) string {
	if strings.HasPrefix(answer, "2") {
		return ""
	}
	return answer
}

type endlessLetters struct{}

func (endlessLetters) Read(data []byte) (int, error) { return copy(data, letters(len(data))), nil }

// offer announces a body, and sends it only if the server asks for it. Letters in the place of %s bring it to its size.
func (d *daemon) offer(method, address, body string, size int, headers ...string) string {
	t := d.u.t
	head, tail, _ := strings.Cut(body, "%s")
	filling, kind := io.LimitReader(endlessLetters{}, int64(size-len(head+tail))), "application/json"
	if head == "" {
		kind = "application/octet-stream"
	}
	r, err := http.NewRequestWithContext(t.Context(), method, address, io.MultiReader(strings.NewReader(head), filling, strings.NewReader(tail)))
	testkit.Check(t, err)
	headers = append([]string{"Authorization", "Bearer " + d.key, "Expect", "100-continue", "Content-Type", kind}, headers...)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	transport := d.anyHost()
	defer transport.CloseIdleConnections()
	r.ContentLength, transport.ExpectContinueTimeout = int64(size), 1<<40
	response, err := transport.RoundTrip(r)
	testkit.Check(t, err)
	defer response.Body.Close()
	reply, _ := io.ReadAll(response.Body)
	return unless2xx(fmt.Sprint(response.StatusCode, " ", string(reply)))
}
