package push

import (
	"bufio"
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/hutch/hutch/internal/git"
)

const (
	// maxWalk bounds the commits that one push may add to a branch.
	maxWalk   = 20_000
	maxCommit = 1 << 20
)

// makeRepository makes dir an empty bare one, for ids like this.
func makeRepository(dir, id string) error {
	config := "[core]\nbare = true\nrepositoryformatversion = 0\n"
	if len(id) == 2*sha256.Size {
		config = "[core]\nbare = true\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"
	}
	for _, name := range []string{"refs", "objects/pack"} {
		if err := os.MkdirAll(filepath.Join(dir, name), 0o700); err != nil {
			return err
		}
	}
	if err := os.WriteFile(filepath.Join(dir, "config"), []byte(config), 0o600); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "HEAD"), []byte(git.Symbolic+"refs/heads/none\n"), 0o600)
}

// descends proves that u.old comes before u.new, unless it gives up at maxWalk. Some of git's
// objects are the sandbox's, and git does not check them as it reads. So each is hashed here.
func descends(g git.Git, u update) (proven, gaveUp bool) {
	questions, ask := io.Pipe()
	answers, answer := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = g.Stream(questions, answer, "cat-file", "--batch")
		questions.Close()
		answer.Close()
	}()
	defer func() {
		ask.Close()
		answers.Close()
		<-done
	}()
	objects, seen := bufio.NewReader(answers), map[string]bool{}
	for queue := []string{u.new}; len(queue) > 0 && len(seen) <= maxWalk; queue = queue[1:] {
		if queue[0] == u.old {
			return true, false
		}
		if _, err := fmt.Fprintln(ask, queue[0]); err != nil {
			return false, false
		}
		parents, intact := readParents(objects, queue[0])
		if !intact {
			return false, false
		}
		for _, parent := range parents {
			if !seen[parent] {
				seen[parent], queue = true, append(queue, parent)
			}
		}
	}
	return false, len(seen) > maxWalk
}

// readParents takes one answer of cat-file. A commit that is missing has none.
func readParents(from *bufio.Reader, id string) (parents []string, intact bool) {
	line, err := from.ReadSlice('\n')
	if err != nil || string(line) == id+" missing\n" {
		return nil, err == nil
	}
	var size int
	if _, err := fmt.Sscanf(string(line), id+" commit %d\n", &size); err != nil || size < 0 || size > maxCommit {
		return nil, false
	}
	content := make([]byte, size+1)
	if _, err := io.ReadFull(from, content); err != nil {
		return nil, false
	}
	object := append(fmt.Appendf(nil, "commit %d\x00", size), content[:size]...)
	if id != fmt.Sprintf("%x", sha1.Sum(object)) && id != fmt.Sprintf("%x", sha256.Sum256(object)) {
		return nil, false
	}
	// As in git, only the lines right after the tree count.
	for _, line := range strings.Split(string(content), "\n")[1:] {
		parent, isParent := strings.CutPrefix(line, "parent ")
		if !isParent || !isID(parent) {
			break
		}
		parents = append(parents, parent)
	}
	return parents, true
}
