package trust

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/hutch/hutch/internal/hostpath"
)

// The files of a Roots.
const (
	// MachineRoots are all that the user trusts outside.
	MachineRoots = "machine.pem"
	// NodeRoots are those that the user adds to Node's own.
	NodeRoots = "node.pem"
	// JavaRoots are the MachineRoots as entries of a key store.
	JavaRoots = "java.entries"
	javaCount = "java.count"
)

// Roots is a cached folder of certificates, and nothing else, for a sandbox to
// build its stores from. Converting them at each start would add a third to it.
type Roots struct{ Dir string }

// CachedRoots returns the folder for the machine's bundles as they are now.
func CachedRoots(cacheDir string) (Roots, error) {
	bundles, node := append([]string{os.Getenv("SSL_CERT_FILE")}, hostBundles()...), os.Getenv("NODE_EXTRA_CA_CERTS")
	stamp := sha256.New()
	for i, path := range append(bundles, node) {
		if info, err := os.Stat(path); err == nil {
			fmt.Fprintln(stamp, i, path, info.Size(), info.ModTime().UnixNano())
		}
	}
	stored := storedRoots()
	stamp.Write(stored)
	roots := Roots{filepath.Join(cacheDir, fmt.Sprintf("roots.1.%x", stamp.Sum(nil)[:8]))}
	if _, err := os.Stat(roots.Dir); err == nil {
		return roots, nil
	}
	files := map[string][]byte{}
	for _, path := range bundles {
		if files[MachineRoots], _ = ReadBundle(path); len(files[MachineRoots]) > 0 {
			break
		}
	}
	if len(files[MachineRoots]) == 0 {
		files[MachineRoots] = stored
	}
	files[NodeRoots], _ = ReadBundle(node)
	certificates := decode(files[MachineRoots])
	files[JavaRoots], files[javaCount] = javaEntries("root", certificates), []byte(strconv.Itoa(len(certificates)))
	if err := roots.write(files); err != nil {
		return roots, fmt.Errorf("cache the machine's root certificates: %w", err)
	}
	return roots, nil
}

func (r Roots) write(files map[string][]byte) error {
	if err := os.MkdirAll(filepath.Dir(r.Dir), 0o700); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(filepath.Dir(r.Dir), ".new-*")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(draft, name), data, 0o600); err != nil {
			return err
		}
	}
	if err := hostpath.Rename(draft, r.Dir); !errors.Is(err, os.ErrExist) { // another start was quicker
		return err
	}
	return nil
}
