package vault

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/zalando/go-keyring"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

const (
	keySize         = 32
	keychainService = "hutch"
	// keychainTimeout leaves time to unlock it.
	keychainTimeout = time.Minute
)

// unlocked holds, by account, the keys that this process has had from the keychain.
var unlocked sync.Map

func (v Vault) keyFile() string { return filepath.Join(v.dir(), "key") }

// accountFile names the keychain's entry, if the key is there.
func (v Vault) accountFile() string { return filepath.Join(v.dir(), "keychain") }

func (v Vault) cipher() (cipher.AEAD, error) {
	key, err := v.key()
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func (v Vault) key() ([]byte, error) {
	const lost = "restore it from a backup, or remove the secrets and set them again"
	account, err := hostpath.ReadFile(v.accountFile(), 256)
	if errors.Is(err, fs.ErrNotExist) {
		key, err := hostpath.ReadFile(v.keyFile(), keySize)
		if err != nil || len(key) != keySize {
			return nil, hint.Wrap(fmt.Errorf("the vault's key, %s, is missing or damaged", v.keyFile()), lost)
		}
		return key, nil
	}
	if key, known := unlocked.Load(string(account)); known {
		return key.([]byte), nil
	}
	text, err := askKeychain(func() (string, error) { return keyring.Get(keychainService, string(account)) })
	key, _ := hex.DecodeString(text)
	switch {
	case errors.Is(err, keyring.ErrNotFound), err == nil && len(key) != keySize:
		return nil, hint.Wrap(errors.New("the vault's key is no longer in your keychain"), lost)
	case err != nil:
		return nil, hint.Wrap(fmt.Errorf("the vault's key is in your keychain, which cannot be opened: %w", err), "run hutch in your desktop session, and unlock the keychain")
	}
	unlocked.Store(string(account), key)
	return key, nil
}

func (v Vault) makeKey() error {
	key, account := make([]byte, keySize), "vault-"+rand.Text()
	_, _ = rand.Read(key)
	if os.Getenv("HUTCH_KEYCHAIN") != "off" {
		if _, err := askKeychain(func() (string, error) { return "", keyring.Set(keychainService, account, hex.EncodeToString(key)) }); err == nil {
			return hostpath.WriteDurably(v.accountFile(), []byte(account))
		}
	}
	if err := os.Remove(v.accountFile()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return hostpath.WriteDurably(v.keyFile(), key)
}

func askKeychain(ask func() (string, error)) (string, error) {
	if err := reachKeychain(); err != nil {
		return "", err
	}
	type answer struct {
		text string
		err  error
	}
	answered := make(chan answer, 1)
	go func() {
		text, err := ask()
		answered <- answer{text, err}
	}()
	select {
	case a := <-answered:
		return a.text, a.err
	case <-time.After(keychainTimeout):
		return "", errors.New("it does not answer")
	}
}

// Check says where the key is, and fails unless it opens every secret.
func (v Vault) Check() (where string, err error) {
	if _, err := os.Stat(v.accountFile()); err == nil {
		where = "its key is in your keychain"
	} else if _, err := os.Stat(v.keyFile()); err == nil {
		where = "its key is in the file " + v.keyFile()
	} else {
		where = "it is empty; its key will be in your keychain if there is one, and else in a file"
	}
	scopes, err := v.Scopes()
	for i := 0; err == nil && i < len(scopes); i++ {
		_, err = v.Entries(scopes[i])
	}
	return where, err
}
