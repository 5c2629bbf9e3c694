// Package vault keeps secrets on disk, sealed with AES-256-GCM. The key is a
// file of mode 0600 in the state folder, which no sandbox sees.
package vault

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/store"
)

// Scope is whose a secret is.
type Scope struct {
	// Name is "user", "project:PATH" or "sandbox:NAME".
	Name string
	file string
}

// User is the scope of every sandbox.
func User(s *store.Store) Scope { return Scope{"user", filepath.Join(s.Dir, "vault", "vault.json")} }

// Project is the scope of every sandbox of the project at path.
func Project(s *store.Store, path string) Scope {
	return Scope{"project:" + path, filepath.Join(s.ProjectDir(path), "vault.json")}
}

// Sandbox is the scope of one sandbox, and is removed with it.
func Sandbox(s *store.Store, name string) Scope {
	return Scope{"sandbox:" + name, s.Folder(name).VaultFile()}
}

// Secret is one entry.
type Secret struct {
	Name  string   `json:"name"`
	Hosts []string `json:"hosts,omitempty"`
	// Sealed is a nonce and the value. The scope, the name and the hosts are authenticated with it.
	Sealed []byte `json:"sealed"`
}

type document struct {
	store.Versioned
	Scope   hostpath.Name `json:"scope"`
	Secrets []Secret      `json:"secrets"`
}

const maxSecrets = 1000

// Vault is all the scopes of one state folder.
type Vault struct{ Store *store.Store }

func (v Vault) keyFile() string { return filepath.Join(v.Store.Dir, "vault", "key") }

func (v Vault) cipher(create bool) (cipher.AEAD, error) {
	key, err := hostpath.ReadFile(v.keyFile(), 32)
	if errors.Is(err, fs.ErrNotExist) && create {
		key = make([]byte, 32)
		_, _ = rand.Read(key)
		err = hostpath.WriteFile(v.keyFile(), key)
	}
	if err != nil || len(key) != 32 {
		return nil, hint.Wrap(fmt.Errorf("the vault's key, %s, is missing or damaged", v.keyFile()), "restore it from a backup, or remove the secrets and set them again")
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func (s Secret) context(scope Scope) []byte {
	return []byte(strings.Join(append([]string{scope.Name, s.Name}, s.Hosts...), "\x00"))
}

// Scopes returns those that have secrets.
func (v Vault) Scopes() (scopes []Scope, err error) {
	for _, pattern := range []string{"vault/vault.json", "projects/*/vault.json", "sandboxes/*/vault.json"} {
		files, _ := fs.Glob(os.DirFS(v.Store.Dir), pattern)
		for _, name := range files {
			var doc document
			file := filepath.Join(v.Store.Dir, name)
			if err := store.Read(file, &doc); err != nil {
				return nil, err
			}
			scopes = append(scopes, Scope{string(doc.Scope), file})
		}
	}
	return scopes, nil
}

// List returns a scope's secrets, still sealed.
func (v Vault) List(scope Scope) ([]Secret, error) {
	var doc document
	if err := store.Read(scope.file, &doc); !errors.Is(err, fs.ErrNotExist) && err != nil {
		return nil, err
	}
	return doc.Secrets, nil
}

func (v Vault) open(scope Scope, s Secret) (string, error) {
	aead, err := v.cipher(false)
	if err != nil {
		return "", err
	}
	value, err := aead.Open(nil, nil, s.Sealed, s.context(scope))
	if err != nil {
		return "", hint.Wrap(fmt.Errorf("the secret %s is damaged, or the vault's key is another", s.Name), "restore the key, or remove the secret and set it again")
	}
	return string(value), nil
}

// Get returns the value and the hosts from the first of scopes that has the name. The value is "" if none does.
func (v Vault) Get(name string, scopes ...Scope) (value string, hosts []string, err error) {
	for _, scope := range scopes {
		secrets, err := v.List(scope)
		if err != nil {
			return "", nil, err
		}
		if i := slices.IndexFunc(secrets, func(s Secret) bool { return s.Name == name }); i >= 0 {
			value, err = v.open(scope, secrets[i])
			return value, secrets[i].Hosts, err
		}
	}
	return "", nil, nil
}

// update calls change, under a lock, with the scope's other secrets and the one of this name, if there is one.
func (v Vault) update(scope Scope, name string, change func(others []Secret, old *Secret) ([]Secret, error)) error {
	held, err := store.Lock(filepath.Dir(v.keyFile()))
	if err != nil {
		return err
	}
	defer held.Close()
	secrets, err := v.List(scope)
	if err != nil {
		return err
	}
	var old *Secret
	if i := slices.IndexFunc(secrets, func(s Secret) bool { return s.Name == name }); i >= 0 {
		old = new(secrets[i])
		secrets = slices.Delete(secrets, i, i+1)
	}
	if secrets, err = change(secrets, old); err != nil {
		return err
	}
	if len(secrets) == 0 {
		return os.Remove(scope.file)
	}
	slices.SortFunc(secrets, func(a, b Secret) int { return strings.Compare(a.Name, b.Name) })
	return cmp.Or(os.MkdirAll(filepath.Dir(scope.file), 0o700), store.Write(scope.file, &document{Scope: hostpath.Name(scope.Name), Secrets: secrets}))
}

// Set adds a secret or replaces one. With no hosts, a replaced one keeps those it had.
func (v Vault) Set(scope Scope, name, value string, hosts []string) error {
	return v.update(scope, name, func(others []Secret, old *Secret) ([]Secret, error) {
		if len(others) >= maxSecrets {
			return nil, hint.Wrap(fmt.Errorf("a scope holds at most %d secrets", maxSecrets), "remove some with `hutch secret rm`")
		}
		// With a wrong key, the file would end up with two.
		if len(others) > 0 {
			if _, err := v.open(scope, others[0]); err != nil {
				return nil, err
			}
		}
		aead, err := v.cipher(true)
		if err != nil {
			return nil, err
		}
		s := Secret{Name: name, Hosts: hosts}
		if len(hosts) == 0 && old != nil {
			s.Hosts = old.Hosts
		}
		s.Sealed = aead.Seal(nil, nil, []byte(value), s.context(scope))
		return append(others, s), nil
	})
}

// Remove deletes one.
func (v Vault) Remove(scope Scope, name string) error {
	return v.update(scope, name, func(others []Secret, old *Secret) ([]Secret, error) {
		if old == nil {
			return nil, hint.Because(hint.NotFound, fmt.Errorf("the scope %s has no secret of that name", scope.Name), "`hutch secret ls` lists them, with their scopes")
		}
		return others, nil
	})
}

// Copy seeds one scope with the secrets of another that it does not have.
func (v Vault) Copy(from, to Scope) error {
	secrets, err := v.List(from)
	for _, s := range secrets {
		if own, _, _ := v.Get(s.Name, to); own != "" {
			continue
		}
		value, err := v.open(from, s)
		if err == nil {
			err = v.Set(to, s.Name, value, s.Hosts)
		}
		if err != nil {
			return err
		}
	}
	return err
}
