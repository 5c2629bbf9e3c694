package e2b

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hutch/hutch/internal/hint"
)

const keySize = 32

// readKey makes the key if there is none.
func readKey(state string) ([]byte, error) {
	path := filepath.Join(state, "server", "e2b.key")
	key, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		key = make([]byte, keySize)
		_, _ = rand.Read(key)
		err = writeWhole(path, key)
	}
	if err == nil && len(key) != keySize {
		err = errors.New("it is damaged")
	}
	if err != nil {
		return nil, hint.Wrap(fmt.Errorf("read %s: %w", path, err), "deleted, it is made anew, and E2B's clients must connect again")
	}
	return key, nil
}

func writeWhole(path string, data []byte) error {
	file, err := os.CreateTemp(filepath.Dir(path), "key") // with mode 0600
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err = cmp.Or(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// derive returns a secret that need not be stored, since the same parts give it again.
func (s *server) derive(parts ...string) string {
	mac := hmac.New(sha256.New, s.key)
	fmt.Fprintf(mac, "%q", parts)
	return hex.EncodeToString(mac.Sum(nil))
}

// accessToken is for commands, files and code.
func (s *server) accessToken(r record) string { return s.derive("access", r.ID, fmt.Sprint(r.Born)) }

// trafficToken is for previews and the list of contexts, and runs nothing.
func (s *server) trafficToken(r record) string { return s.derive("traffic", r.ID, fmt.Sprint(r.Born)) }
