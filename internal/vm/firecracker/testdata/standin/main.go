// Standin takes the place of firecracker and of jailer, by the name that it is run under. It runs no machine.
//
// It opens and makes what they do, in the same ways, so that the wall around it is put to the test.
// Its guest has a counter in memory, and answers words on the line. The requests are listed on the data disk.
package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

const counterAt = 5 << 20

func must(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "stand-in:", err)
		os.Exit(1)
	}
}

func main() {
	jailer := filepath.Base(os.Args[0]) == "jailer"
	switch {
	case os.Args[1] == "--version" && jailer:
		fmt.Print("Jailer v1.17.0\n\n")
	case os.Args[1] == "--version":
		fmt.Print("Firecracker v1.17.0\n\n")
	case jailer:
		jail()
	default:
		socket := flag.String("api-sock", "", "")
		flag.String("level", "", "")
		flag.Parse()
		listener, err := net.Listen("unix", *socket)
		must(err)
		must(http.Serve(listener, &monitor{}))
	}
}

func jail() {
	id, program, base := flag.String("id", "", ""), flag.String("exec-file", "", ""), flag.String("chroot-base-dir", "", "")
	uid, gid := flag.Int("uid", 0, ""), flag.Int("gid", 0, "")
	flag.Parse()
	name := filepath.Base(*program)
	root := filepath.Join(*base, name, *id, "root")
	content, err := os.ReadFile(*program)
	must(cmp.Or(err, os.MkdirAll(root, 0o700), os.WriteFile(filepath.Join(root, name), content, 0o755), syscall.Chroot(root), os.Chdir("/")))
	// The real one makes /dev/kvm. Any device shows that the jail may have one.
	const null = 1<<8 | 3
	must(cmp.Or(os.Chown("/", *uid, *gid), os.Chown(name, *uid, *gid), syscall.Mknod("null", syscall.S_IFCHR|0o600, null), os.WriteFile("null", nil, 0)))
	must(cmp.Or(syscall.Setgroups(nil), syscall.Setgid(*gid), syscall.Setuid(*uid)))
	must(syscall.Exec("/"+name, append([]string{name}, flag.Args()...), nil))
}

// state is what a snapshot has beside the memory.
type state struct {
	Root, Data, Vsock string
	Memory            int64
}

type monitor struct {
	mu sync.Mutex
	state
	requests        []string
	kernel          string
	started, paused bool
	counter         byte
	// failSave is set by the guest.
	failSave bool
	line     net.Conn
}

type body struct {
	Kernel     string `json:"kernel_image_path"`
	Initramfs  string `json:"initrd_path"`
	Disk       string `json:"path_on_host"`
	ReadOnly   bool   `json:"is_read_only"`
	Socket     string `json:"uds_path"`
	MiB        int64  `json:"mem_size_mib"`
	State      string
	StateFile  string `json:"snapshot_path"`
	MemoryFile string `json:"mem_file_path"`
	Resume     bool   `json:"resume_vm"`
	Backend    struct {
		Path string `json:"backend_path"`
	} `json:"mem_backend"`
}

func (m *monitor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var b body
	text, err := io.ReadAll(r.Body)
	if err = cmp.Or(err, json.Unmarshal(text, &b)); err == nil {
		err = m.obey(r.URL.Path, b)
	}
	if m.requests = append(m.requests, fmt.Sprintf("%s %s %s\n", r.Method, r.URL.Path, text)); m.Data != "" {
		must(write(m.Data, 0, 0, []byte(strings.Join(m.requests, ""))))
	}
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	w.WriteHeader(http.StatusBadRequest)
	must(json.NewEncoder(w).Encode(map[string]string{"fault_message": err.Error()}))
}

func (m *monitor) obey(path string, b body) (err error) {
	if m.started != (path == "/vm" || path == "/snapshot/create") {
		return errors.New("not at this stage")
	}
	switch path {
	case "/machine-config":
		m.Memory = b.MiB << 20
	case "/boot-source":
		if m.kernel = read(b.Kernel) + read(b.Initramfs); !strings.HasPrefix(m.kernel, "kernel") || !strings.HasSuffix(m.kernel, "initramfs") {
			return errors.New("that is no kernel: " + m.kernel)
		}
	case "/drives/root", "/drives/data":
		if b.ReadOnly {
			m.Root = b.Disk
		} else {
			m.Data = b.Disk
		}
	case "/vsock":
		m.Vsock = b.Socket
	case "/actions":
		return m.start(true)
	case "/vm":
		m.paused = b.State == "Paused"
	case "/snapshot/create":
		return m.save(b)
	case "/snapshot/load":
		return m.load(b)
	default:
		return errors.New("no such path")
	}
	return nil
}

func (m *monitor) save(b body) error {
	if !m.paused {
		return errors.New("it is not paused")
	}
	if m.line.Close(); m.failSave {
		m.failSave = false
		return errors.New("write the memory: No space left on device (os error 28)")
	}
	text, err := json.Marshal(m.state)
	return cmp.Or(err, write(b.StateFile, os.O_CREATE|os.O_TRUNC, 0, text),
		write(b.MemoryFile, os.O_CREATE, counterAt, []byte{m.counter}), write(b.MemoryFile, os.O_CREATE, m.Memory-1, []byte{0}))
}

func (m *monitor) load(b body) error {
	text := read(b.StateFile)
	if len(m.requests) > 0 || json.Unmarshal([]byte(text), &m.state) != nil {
		return errors.New("cannot load: " + text)
	}
	memory, err := os.Open(b.Backend.Path)
	if err != nil {
		return err
	}
	mapped, err := syscall.Mmap(int(memory.Fd()), 0, int(m.Memory), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE)
	if err != nil {
		return err
	}
	m.counter, m.paused = mapped[counterAt], !b.Resume
	return m.start(false)
}

func (m *monitor) start(booting bool) error {
	listener, err := net.Listen("unix", m.Vsock)
	m.started = err == nil
	if strings.Contains(m.kernel, "panics") {
		panicNow()
	} else if strings.Contains(m.kernel, "hangs") {
		fmt.Println("waiting for a device")
	}
	go func() {
		for tries := 0; err == nil; tries++ {
			conn, err := listener.Accept()
			must(err)
			words := bufio.NewScanner(conn)
			m.mu.Lock()
			listens := !m.paused && !strings.Contains(m.kernel, "hangs") && (!booting || tries >= 3)
			m.line = conn
			m.mu.Unlock()
			if words.Scan() && words.Text() == "CONNECT 1024" && listens {
				// As the init does, it speaks first when it has booted.
				fmt.Fprint(conn, "OK 1073741824\n"+map[bool]string{true: "ready\n"}[booting])
				for booting = false; words.Scan(); {
					fmt.Fprintln(conn, m.answer(words.Text()))
				}
			}
			conn.Close()
		}
	}()
	return err
}

func (m *monitor) answer(words string) any {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch verb, path, _ := strings.Cut(words, " "); verb {
	case "count":
		m.counter++
	case "root":
		return read(m.Root)
	case "write-root":
		return write(m.Root, 0, 0, []byte("x")) == nil
	case "read":
		return read(path)
	case "user":
		return os.Geteuid()
	case "fail-save":
		m.failSave = true
	case "panic":
		panicNow()
	}
	return m.counter
}

func panicNow() {
	fmt.Println("Kernel panic - not syncing: on request")
	os.Exit(0)
}

func read(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return "unreadable"
	}
	return string(text)
}

func write(path string, flags int, at int64, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|flags, 0o666)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, at)
	return cmp.Or(err, file.Sync(), file.Close())
}
