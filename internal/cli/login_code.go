package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/remote"
	"github.com/hutch/hutch/internal/wire"
)

const (
	// browserWait is the time to sign in.
	browserWait = 15 * time.Minute
	maxCode     = 200
)

func pastedCode(server *remote.Server, verifier string) (string, error) {
	say("open this in a browser on any machine, and paste the code that it gives you:")
	fmt.Fprintf(os.Stderr, "%s\ncode: ", printable(server.LoginPage(verifier, machineName(), "")))
	line, _ := bufio.NewReader(io.LimitReader(os.Stdin, maxCode)).ReadString('\n')
	if !strings.HasSuffix(line, "\n") {
		fmt.Fprintln(os.Stderr)
	}
	if line = strings.TrimSpace(line); line == "" {
		return "", hint.Wrap(errors.New("no code was given"), "run it again, in a terminal")
	}
	return line, nil
}

// redirectedCode waits on loopback. Another account here could take the code, but has no verifier for it.
func redirectedCode(host keeper.Host, server *remote.Server, verifier string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", hint.Wrap(err, "use --paste")
	}
	arrived := make(chan string, 1)
	back := &http.Server{ReadHeaderTimeout: 10 * time.Second, MaxHeaderBytes: 64 << 10, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		code := r.URL.Query().Get("code")
		if r.URL.Query().Get("state") != wire.Challenge(verifier) || len(code) > maxCode {
			http.NotFound(w, r)
			return
		}
		const text = "You can close this tab, and go back to your terminal.\n"
		// With its length known and flushed, the page is whole even if this process ends at once.
		w.Header().Set("Content-Length", fmt.Sprint(len(text)))
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = io.WriteString(w, text)
		_ = http.NewResponseController(w).Flush()
		select {
		case arrived <- code:
		default:
		}
	})}
	go func() { _ = back.Serve(listener) }()
	defer back.Close()
	page := server.LoginPage(verifier, machineName(), fmt.Sprint(listener.Addr().(*net.TCPAddr).Port))
	say("sign in at this address; if your browser is on another machine, begin again with --paste")
	fmt.Fprintln(os.Stderr, printable(page))
	openBrowser(host, page)
	select {
	case code := <-arrived:
		if code == "" {
			return "", hint.Wrap(errors.New("the login was cancelled in the browser"), "run it again, and choose Allow")
		}
		return code, nil
	case <-time.After(browserWait):
		return "", hint.Wrap(errors.New("no browser has come back"), "run it again, with --paste if the browser is on another machine")
	}
}
