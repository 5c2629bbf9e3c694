package git

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/hutch/hutch/internal/hostpath"
)

const (
	maxLooseRefs  = 200_000
	maxPackedRefs = 128 << 20
	maxRefName    = 1000

	// Symbolic starts the value of a ref that names another.
	Symbolic = "ref: "
	// Ours is where hutch keeps refs in the user's repository.
	Ours = "refs/hutch/"
)

// Refs maps HEAD and full ref names to an object id, or to Symbolic and a name.
type Refs map[string]string

// Resolve returns the id that a value stands for, or "" for an unborn branch.
func (r Refs) Resolve(value string) string {
	if target, symbolic := strings.CutPrefix(value, Symbolic); symbolic {
		value = r[target]
	}
	if !IsID(value) {
		return ""
	}
	return value
}

// IsID reports whether text is a whole object id.
func IsID(text string) bool {
	return (len(text) == 40 || len(text) == 64) && strings.Trim(text, "0123456789abcdef") == "" && strings.Trim(text, "0") != ""
}

// ValidRef applies the rules of git-check-ref-format(1) to a full name.
func ValidRef(name string) bool {
	if !strings.HasPrefix(name, "refs/") || len(name) > maxRefName || !utf8.ValidString(name) || strings.HasSuffix(name, ".") ||
		strings.Contains(name, "..") || strings.Contains(name, "@{") ||
		strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r == 0x7f || strings.ContainsRune(`~^:?*[\`, r) }) {
		return false
	}
	return !slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool {
		return part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock")
	})
}

// Open opens a regular file beneath root. A FIFO in its place is an error, not a hang.
func Open(root *os.Root, name string) (*os.File, fs.FileInfo, error) {
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", name)
	}
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

// ReadFile reads a file of at most limit bytes beneath root.
func ReadFile(root *os.Root, name string, limit int64) ([]byte, error) {
	file, info, err := Open(root, name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info.Size() > limit {
		return nil, fmt.Errorf("%s is larger than %d KiB", name, limit>>10)
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(file, data)
	return data, err
}

// ReadRefs reads a repository that keeps its refs in files, but for those under
// Ours. bad lists the refs whose name or value is malformed.
func ReadRefs(gitDir, commonDir *os.Root) (refs Refs, bad []string, err error) {
	refs = Refs{}
	add := func(name, value string) {
		target, symbolic := strings.CutPrefix(value, Symbolic)
		if (name == "HEAD" || ValidRef(name)) && (IsID(value) || symbolic && ValidRef(target)) {
			refs[name] = value
		} else {
			delete(refs, name)
			bad = append(bad, name)
		}
	}
	// Loose refs are read first: one that is packed meanwhile is then not missed.
	loose, err := LooseRefs(commonDir)
	if err != nil {
		return nil, nil, err
	}
	packed, err := ReadFile(commonDir, "packed-refs", maxPackedRefs)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	for line := range strings.Lines(string(packed)) {
		if id, name, found := strings.Cut(strings.TrimSuffix(line, "\n"), " "); found && id != "#" && !strings.HasPrefix(name, Ours) {
			add(name, id)
		}
	}
	for name, value := range loose {
		add(name, value)
	}
	head, _ := ReadFile(gitDir, "HEAD", 2*maxRefName)
	add("HEAD", strings.TrimSpace(string(head)))
	slices.Sort(bad)
	return refs, bad, nil
}

// LooseRefs returns the content of each file under refs, unchecked.
func LooseRefs(dir *os.Root) (map[string]string, error) {
	loose, seen := map[string]string{}, 0
	for pending := []string{"refs"}; len(pending) > 0; pending = pending[1:] {
		folder, err := dir.OpenFile(pending[0], os.O_RDONLY|hostpath.OpenFolder, 0)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		entries, _ := folder.ReadDir(maxLooseRefs)
		folder.Close()
		if seen += len(entries); seen >= maxLooseRefs {
			return nil, fmt.Errorf("there are over %d refs", maxLooseRefs)
		}
		for _, entry := range entries {
			switch name := pending[0] + "/" + entry.Name(); {
			case hostpath.Same(name+"/", Ours) || strings.HasSuffix(name, ".lock"):
			case entry.IsDir() && len(name) <= maxRefName:
				pending = append(pending, name)
			default:
				if value, err := ReadFile(dir, name, 2*maxRefName); !errors.Is(err, fs.ErrNotExist) {
					loose[name] = strings.TrimSpace(string(value))
				}
			}
		}
	}
	return loose, nil
}

// ListRefs is ReadRefs by asking git, for any way of keeping refs.
func (g Git) ListRefs() (Refs, error) {
	out, err := g.Text("for-each-ref", "--format=%(refname) %(objectname) %(symref)")
	if err != nil {
		return nil, err
	}
	refs := Refs{}
	for line := range strings.Lines(out) {
		switch words := strings.Fields(line); {
		case len(words) < 2 || strings.HasPrefix(line, Ours) || !ValidRef(words[0]):
		case len(words) == 3:
			refs[words[0]] = Symbolic + words[2]
		default:
			refs[words[0]] = words[1]
		}
	}
	if branch, err := g.Text("symbolic-ref", "-q", "HEAD"); err == nil {
		refs["HEAD"] = Symbolic + branch
		return refs, nil
	}
	refs["HEAD"], err = g.Text("rev-parse", "HEAD")
	return refs, err
}

// Packed returns the refs that have an id as a packed-refs file.
func (r Refs) Packed() []byte {
	var out []byte
	for _, name := range slices.Sorted(maps.Keys(r)) {
		if name != "HEAD" && !strings.HasPrefix(r[name], Symbolic) {
			out = append(out, r[name]+" "+name+"\n"...)
		}
	}
	return out
}
