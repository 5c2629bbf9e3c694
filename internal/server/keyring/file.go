package keyring

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

const (
	keySize = 32
	maxFile = 64 << 10
)

// file is the path of one with a key on each line, in hex. It is read at each use, so a new key needs no restart.
type file string

type key struct {
	cipher.AEAD
	id string
}

func (f file) exists() bool {
	_, err := os.Stat(string(f))
	return !errors.Is(err, fs.ErrNotExist)
}

func (f file) content() ([]byte, error) {
	path, err := hostpath.Real(string(f)) // Kubernetes mounts a secret through links
	if err != nil {
		return nil, err
	}
	return hostpath.ReadFile(path, maxFile)
}

// read returns at least one.
func (f file) read() (keys []key, err error) {
	data, err := f.content()
	if err != nil {
		return nil, hint.Wrap(fmt.Errorf("read the key file %s: %w", f, err), "restore it; for a new database, `openssl rand -hex 32` makes one for --key-file")
	}
	for _, line := range strings.Fields(strings.TrimPrefix(string(data), "\ufeff")) {
		secret, err := hex.DecodeString(line)
		if err != nil || len(secret) != keySize {
			keys = nil
			break
		}
		block, _ := aes.NewCipher(secret) // only its size could be wrong
		aead, err := cipher.NewGCMWithRandomNonce(block)
		if err != nil {
			return nil, err
		}
		sum := sha256.Sum256(secret)
		keys = append(keys, key{aead, hex.EncodeToString(sum[:6])})
	}
	if keys == nil {
		return nil, hint.Wrap(fmt.Errorf("%s is not a key file", f), "each line is 64 hex digits, as `openssl rand -hex 32` prints them")
	}
	return keys, nil
}

func (f file) find(id string) (key, error) {
	keys, err := f.read()
	for _, key := range keys {
		if key.id == id {
			return key, nil
		}
	}
	if err == nil {
		err = hint.Because(hint.Unavailable, fmt.Errorf("%s lacks the key %s, which the database is sealed with", f, id), "every replica needs the same key file; a first command without --key-file made server/keys in its state folder")
	}
	return key{}, err
}

func (f file) grow() error {
	old, err := f.content()
	if err != nil && f.exists() {
		return err
	}
	secret := make([]byte, keySize)
	_, _ = rand.Read(secret)
	return hostpath.WriteDurably(string(f), []byte(strings.TrimSpace(fmt.Sprintf("%s\n%x", strings.TrimSpace(string(old)), secret))+"\n"))
}
