// Command probe tries one thing inside a sandbox, and exits 0 if it worked. It
// is static, so the conformance suite needs nothing else in there.
package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/filelock"
)

var verbs = map[string]func(args []string) error{
	"args": func(args []string) error {
		_, err := fmt.Printf("%q", args)
		return err
	},
	"env": func([]string) error {
		_, err := fmt.Println(strings.Join(os.Environ(), "\n"))
		return err
	},
	"cat": func([]string) error {
		_, err := io.Copy(os.Stdout, os.Stdin)
		return err
	},
	"exit": func(args []string) error {
		fmt.Fprint(os.Stderr, "bye")
		os.Exit(number(args[0]))
		return nil
	},
	"die": func([]string) error {
		self, _ := os.FindProcess(os.Getpid())
		return self.Kill()
	},
	"sleep": func([]string) error { time.Sleep(time.Minute); return nil },
	"whoami": func([]string) error {
		dir, err := os.Getwd()
		fmt.Println(os.Getuid(), os.Getgid(), dir)
		return err
	},
	"read": func(args []string) error {
		data, err := os.ReadFile(os.ExpandEnv(args[0]))
		fmt.Print(string(data))
		return err
	},
	"write": func(args []string) error {
		// By rename, as editors and most tools save.
		path := os.ExpandEnv(args[0])
		if err := os.WriteFile(path+".new", []byte(args[1]), 0o644); err != nil {
			return err
		}
		return errors.Join(os.Rename(path+".new", path), os.RemoveAll(path+".new"))
	},
	"overwrite": func(args []string) error { return os.WriteFile(args[0], []byte(args[1]), 0o644) },
	"rename":    func(args []string) error { return os.Rename(args[0], args[1]) },
	"signal":    func(args []string) error { return reach(number(args[0])) },
	"truncate":  func(args []string) error { return os.Truncate(args[0], 0) },
	"backdate":  func(args []string) error { return os.Chtimes(args[0], time.Unix(1e9, 0), time.Unix(1e9, 0)) },
	"chmod":     func(args []string) error { return os.Chmod(args[0], 0o400) },
	"link":      func(args []string) error { return os.Link(args[0], args[1]) },
	"hold":      hold,
	"datagram":  func(args []string) error { return sendOn(net.Dial("udp", args[0]))(args[1]) },
	"linger":    linger,
	"crowd":     crowd,
	"dial":      dial,
	"send":      send,
	"echo":      echo,
	"get":       get,
	"search":    search,
}

func main() {
	if err := verbs[os.Args[1]](os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

// linger leaves a process behind that holds stdout and a lock on a file.
func linger(args []string) error {
	child := exec.Command(os.Args[0], "hold", args[0])
	child.Stdout, child.SysProcAttr = os.Stdout, apart()
	ready, err := child.StderrPipe()
	if err = cmp.Or(err, child.Start()); err == nil {
		_, err = ready.Read(make([]byte, 1))
	}
	return err
}

// crowd starts a number of what --pids counts, and keeps them for a time. Go's runtime crashes if it is refused a thread.
func crowd(args []string) error {
	fmt.Println("began")
	for range number(args[0]) {
		if runtime.GOOS == "windows" {
			if err := exec.Command(os.Args[0], "sleep").Start(); err != nil {
				return err
			}
			continue
		}
		started := make(chan struct{})
		go func() {
			runtime.LockOSThread()
			close(started)
			time.Sleep(time.Hour)
		}()
		<-started
	}
	wait, err := time.ParseDuration(args[1])
	time.Sleep(wait)
	return err
}

func hold(args []string) error {
	file, err := os.Create(args[0])
	if err != nil {
		return err
	}
	defer file.Close()
	if err := filelock.Lock(file, filelock.Exclusive); err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr)
	time.Sleep(time.Minute)
	return nil
}

// dial prints the first line that a server says.
func dial(args []string) error {
	conn, err := net.DialTimeout(args[0], args[1], 10*time.Second)
	if err != nil {
		return err
	}
	line, err := bufio.NewReader(conn).ReadString('\n')
	fmt.Print(line)
	return err
}

// send writes to a server and ends at once.
func send(args []string) error {
	proxy, err := url.Parse(os.Getenv("HTTPS_PROXY"))
	if err != nil || proxy.Host == "" {
		return sendOn(net.Dial("tcp", args[0]))(args[1])
	}
	conn, err := net.Dial("tcp", proxy.Host)
	if err == nil {
		fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\nProxy-Authorization: Basic %s\r\n\r\n", args[0], base64.StdEncoding.EncodeToString([]byte(proxy.User.String())))
		_, err = conn.Read(make([]byte, 200))
	}
	return sendOn(conn, err)(args[1])
}

func sendOn(conn net.Conn, err error) func(string) error {
	return func(text string) error {
		if err == nil {
			_, err = io.WriteString(conn, text)
		}
		return err
	}
}

// echo listens, and connects to itself.
func echo(args []string) error {
	listener, err := net.Listen(args[0], args[1])
	if err != nil {
		return err
	}
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			fmt.Fprintln(conn, "hello")
		}
	}()
	return dial([]string{args[0], listener.Addr().String()})
}

// get fetches a URL with headers as NAME=VALUE, and prints the status and the body.
func get(args []string) error {
	request, err := http.NewRequest(http.MethodGet, args[0], nil)
	if err != nil {
		return err
	}
	for _, header := range args[1:] {
		if name, value, _ := strings.Cut(os.ExpandEnv(header), "="); name == "Host" {
			request.Host = value
		} else {
			request.Header.Set(name, value)
		}
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	fmt.Print(reply.StatusCode, " ")
	if _, err = io.Copy(os.Stdout, reply.Body); err == nil && reply.StatusCode != http.StatusOK {
		err = errors.New("not OK")
	}
	return err
}

// search prints the files under some folders that hold a text. That is given in
// two halves, so that the probe does not find its own arguments.
func search(args []string) error {
	text, found := []byte(args[0]+args[1]), strings.Contains(strings.Join(os.Environ(), " "), args[0]+args[1]) && runtime.GOOS != "linux"
	for _, dir := range args[2:] {
		_ = filepath.WalkDir(filepath.Clean(os.ExpandEnv(dir)), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return nil
			}
			if strings.HasPrefix(path, "/proc/") && entry.Name() != "environ" && entry.Name() != "cmdline" {
				return nil
			}
			if data, _ := os.ReadFile(path); bytes.Contains(data, text) {
				fmt.Println(path)
				found = true
			}
			return nil
		})
	}
	if !found {
		return errors.New("not found")
	}
	return nil
}
