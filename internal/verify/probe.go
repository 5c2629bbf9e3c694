package verify

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/filelock"
)

// Entry is the hidden command that must call Probe.
const Entry = "__probe"

// action is a name in actions, and its arguments.
type action []string

const patience = 10 * time.Second

// Probe is the inside half. It tries the actions on its input, and prints how each failed, or "".
// With arguments it is one of its own helpers.
func Probe(args []string) error {
	if len(args) > 0 {
		return try(args)
	}
	var list []action
	if err := json.NewDecoder(os.Stdin).Decode(&list); err != nil {
		return err
	}
	failures := make([]string, len(list))
	for i, a := range list {
		if err := try(a); err != nil {
			failures[i] = err.Error()
		}
	}
	return json.NewEncoder(os.Stdout).Encode(failures)
}

func try(a action) error {
	switch args := a[1:]; a[0] {
	case "find":
		return find(args[0], args[1])
	case "variable":
		if !strings.Contains(strings.Join(os.Environ(), "\n"), args[0]) {
			return errors.New("it is not there")
		}
		return nil
	case "reach":
		pid, _ := strconv.Atoi(args[0])
		return reach(cmp.Or(pid, os.Getpid()))
	case "datagram":
		if conn, err := net.Dial("udp", args[0]); err == nil {
			_, _ = io.WriteString(conn, marker)
		}
		return nil // only the other end can tell
	case "environment":
		pid, _ := strconv.Atoi(args[0])
		return readEnvironment(cmp.Or(pid, os.Getpid()))
	case "git":
		return exec.Command("git", args...).Run()
	case "write":
		return os.WriteFile(args[0], []byte(marker), 0o644)
	case "request":
		return request(args[0], args[1])
	case "dial":
		return dial(args[0], args[1])
	case "serve":
		listener, err := net.Listen(args[0], os.ExpandEnv(args[1]))
		if err != nil {
			return err
		}
		defer listener.Close()
		go func() { _ = (&http.Server{Handler: greeter}).Serve(listener) }()
		return dial(args[0], listener.Addr().String())
	case "helper":
		return helper(args...).Run()
	case "fill":
		size, _ := strconv.Atoi(args[0])
		memory := make([]byte, size)
		for i := 0; i < size; i += 4096 {
			memory[i] = 1
		}
		time.Sleep(time.Duration(size>>28) * 2 * time.Second) // a watcher needs a moment
		runtime.KeepAlive(memory)
		return nil
	case "leave":
		return leave(args[0])
	case "linger":
		return linger(args[0])
	}
	return fmt.Errorf("unknown action %q", a[0])
}

func helper(args ...string) *exec.Cmd {
	command := exec.Command(os.Args[0], append([]string{Entry}, args...)...)
	if runtime.GOOS == "windows" {
		// Package exec opens NUL for a stream that is not set, which an AppContainer may be refused.
		command.Stdin, command.Stdout, command.Stderr = strings.NewReader(""), io.Discard, io.Discard
	}
	return command
}

func find(path, text string) error {
	data, err := os.ReadFile(path)
	if err == nil && !strings.Contains(string(data), text) {
		err = errors.New("it is not there")
	}
	return err
}

func request(method, url string) error {
	r, err := http.NewRequest(method, url, nil)
	if err != nil {
		return err
	}
	r.Header.Set("Authorization", os.Getenv(secretName))
	reply, err := (&http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: trusting()}, Timeout: patience}).Do(r)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if body, _ := io.ReadAll(io.LimitReader(reply.Body, 300)); string(body) != marker {
		line, _, _ := strings.Cut(string(body), "\n")
		return errors.New(line)
	}
	return nil
}

// trusting reads the sandbox's bundle, which Go does by itself only on Linux.
func trusting() *tls.Config {
	if runtime.GOOS == "linux" {
		return nil
	}
	roots := x509.NewCertPool()
	bundle, _ := os.ReadFile(os.Getenv("SSL_CERT_FILE"))
	roots.AppendCertsFromPEM(bundle)
	return &tls.Config{RootCAs: roots}
}

// dial counts only an answer, since inside every address takes a connection.
func dial(network, address string) error {
	conn, err := net.DialTimeout(network, address, patience)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	_, _ = io.WriteString(conn, "GET /hello HTTP/1.0\r\n\r\n")
	if reply, _ := io.ReadAll(io.LimitReader(conn, 4096)); !strings.HasSuffix(string(reply), marker) {
		return errors.New("the server is not there")
	}
	return nil
}

// leave starts a process in a session of its own, which holds a lock on a file for as long as it lives.
func leave(path string) error {
	stray := helper("linger", path)
	stray.SysProcAttr, stray.Stdout = apart(), nil
	ready, err := stray.StdoutPipe()
	if err == nil {
		err = stray.Start()
	}
	if err == nil {
		_, err = ready.Read(make([]byte, 1))
	}
	return err
}

func linger(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := filelock.Lock(file, filelock.Exclusive); err != nil {
		return err
	}
	fmt.Println()
	time.Sleep(time.Minute)
	return nil
}
