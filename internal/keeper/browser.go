package keeper

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
)

const (
	opener = "xdg-open"
	// A sandbox may show maxPages in any pagePeriod.
	maxPages, pagePeriod = 6, time.Minute
	// callbackWait is the time to sign in. afterCallback lets the browser fetch the page that says it worked.
	callbackWait, afterCallback = 10 * time.Minute, 30 * time.Second
	maxRequestLine              = 16 << 10
)

func (p *plan) planBrowser() {
	if p.env["BROWSER"] = filepath.Join(p.guestDir(), opener); p.agent != nil {
		p.env["PATH"] += string(filepath.ListSeparator) + p.guestDir() // some know only xdg-open
	}
}

func (p *plan) openerFile() link.File {
	return link.File{Name: opener, Executable: true, Head: []byte("#!/bin/sh\nprintf '%s\\n' \"$1\" >" + hint.ShellWord(filepath.Join(p.guestDir(), link.BrowseFIFO)) + "\n")}
}

// callback is where a login sends the browser at its end.
type callback struct {
	path, state string
	until       time.Time
	// own means that it ends the agent's own login.
	own, arrived bool
}

// browse shows the user a URL. Only an agent's own login page is opened unasked, since a visit can carry data out.
func (l *life) browse(address string) {
	page, err := url.Parse(address)
	if err != nil || page.Scheme != "http" && page.Scheme != "https" || strings.ContainsFunc(address, func(r rune) bool { return r <= ' ' || r > '~' }) || !l.mayShowPage() {
		return
	}
	l.recorder.note(store.Event{Kind: "browse", Allowed: true, Host: fmt.Sprintf("%.253s", page.Hostname()), Path: fmt.Sprintf("%.1024s", page.EscapedPath()), Rule: "shown to the user"})
	query := page.Query()
	back, _ := url.Parse(query.Get("redirect_uri"))
	own := l.plan.login != nil && l.plan.login.IsPage(address)
	comesBack := back != nil && l.awaitCallback(back, query.Get("state"), own)
	if l.alert("the sandbox asks you to open " + address); comesBack && own {
		l.plan.host.OpenBrowser(address)
	}
}

func (l *life) mayShowPage() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pages) == maxPages && time.Since(l.pages[0]) < pagePeriod {
		return false
	}
	l.pages = append(l.pages[max(len(l.pages)+1-maxPages, 0):], time.Now())
	return true
}

// OpenBrowser reports whether it has started one. It runs nothing that a sandbox could have written.
func (h Host) OpenBrowser(address string) bool {
	if os.Getenv("BROWSER")+os.Getenv("DISPLAY")+os.Getenv("WAYLAND_DISPLAY") == "" {
		return false
	}
	for _, name := range []string{os.Getenv("BROWSER"), opener} {
		// The browser outlives the sandbox.
		if command, err := h.hostCommand(context.Background(), name, address); err == nil && command.Start() == nil {
			go func() { _ = command.Wait() }()
			return true
		}
	}
	return false
}

// awaitCallback opens a port of the host's loopback, but only to a browser that brings the login's state.
func (l *life) awaitCallback(back *url.URL, state string, own bool) bool {
	at, err := policy.ParseEndpoint(back.Host)
	if err != nil || back.Scheme != "http" || at.Host != policy.Localhost || at.Port < firstFreePort || len(state) < 8 {
		return false
	}
	l.mu.Lock()
	l.callbacks[at.Port] = &callback{path: "/" + strings.TrimPrefix(back.Path, "/"), state: state, own: own, until: time.Now().Add(callbackWait)}
	l.mu.Unlock()
	time.AfterFunc(callbackWait+time.Second, l.tendDoors)
	l.tendDoors()
	l.mu.Lock()
	reached := l.hostPortFor(at.Port) == at.Port
	if l.mu.Unlock(); !reached && l.plan.traits != nil {
		l.alert("the login cannot come back, since no server can run inside; sign in with a device code, or use --login host")
	} else if !reached {
		l.alert(fmt.Sprintf("the login cannot come back, since port %d is taken on the host; end what holds it, and sign in again", at.Port))
	}
	return reached
}

// screenVisitor returns what it has read of a connection that may go in.
func (l *life) screenVisitor(conn *net.TCPConn, inside uint16) (read []byte, admitted bool) {
	l.mu.Lock()
	awaited := l.callbacks[inside]
	published := l.current.autoPorts || slices.ContainsFunc(l.current.ports, func(p policy.Port) bool { return p.Inside == inside })
	if l.mu.Unlock(); awaited == nil {
		return nil, true
	}
	_ = conn.SetReadDeadline(time.Now().Add(10 * time.Second))
	defer func() { _ = conn.SetReadDeadline(time.Time{}) }()
	lines := bufio.NewReaderSize(conn, maxRequestLine)
	line, _ := lines.ReadSlice('\n')
	read = slices.Clone(line)
	rest, _ := lines.Peek(lines.Buffered())
	target, _, _ := strings.Cut(strings.TrimPrefix(string(read), "GET "), " ")

	l.mu.Lock()
	defer l.mu.Unlock()
	if asked, err := url.ParseRequestURI(target); err == nil && asked.Path == awaited.path && asked.Query().Get("state") == awaited.state {
		awaited.arrived, awaited.until = true, time.Now().Add(afterCallback)
		// Once the sandbox has answered the browser, it can send that anywhere, with any code.
		if awaited.own && !l.visited {
			l.hear([]byte(asked.Query().Get("code")))
		}
		l.visited = true
		time.AfterFunc(afterCallback+time.Second, l.tendDoors)
	}
	return append(read, rest...), published || awaited.arrived
}
