// Package vault keeps secrets on disk, sealed with AES-256-GCM. The key is in the
// user's keychain, or else in a file of mode 0600 in the state folder, which no sandbox sees.
package vault

import (
	"cmp"
	"crypto/cipher"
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

// Entry is one secret, opened.
type Entry struct {
	Name, Value string
	Hosts       []string
	// File is where it appears inside, if it is one.
	File string
}

// Secret is one entry, sealed.
type Secret struct {
	Name  string   `json:"name"`
	Hosts []string `json:"hosts,omitempty"`
	File  string   `json:"file,omitempty"`
	// Sealed is a nonce and the value. The scope and all of the above are authenticated with it.
	Sealed []byte `json:"sealed"`
}

type document struct {
	store.Versioned
	Scope   hostpath.Name `json:"scope"`
	Secrets []Secret      `json:"secrets"`
}

const (
	maxSecrets = 1000
	// LoginPrefix and an agent's name make that of its login. No --secret can name it, since it is no variable's.
	LoginPrefix = "login:"
)

// Vault is all the scopes of one state folder.
type Vault struct{ Store *store.Store }

func (v Vault) dir() string { return filepath.Join(v.Store.Root(), "vault") }

func (s Secret) context(scope Scope) []byte {
	return []byte(strings.Join(append([]string{scope.Name, s.Name, s.File}, s.Hosts...), "\x00"))
}

func (v Vault) files() (files []string) {
	if _, err := os.Stat(User(v.Store).file); err == nil {
		files = append(files, User(v.Store).file)
	}
	for _, pattern := range []string{"vault/shared/*.json", "projects/*/vault.json", "sandboxes/*/vault.json"} {
		names, _ := fs.Glob(os.DirFS(v.Store.Dir), pattern)
		for _, name := range names {
			files = append(files, filepath.Join(v.Store.Dir, name))
		}
	}
	return files
}

// Scopes returns those that have secrets.
func (v Vault) Scopes() (scopes []Scope, err error) {
	for _, file := range v.files() {
		var doc document
		if err := store.Read(file, &doc); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		scopes = append(scopes, Scope{string(doc.Scope), file})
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

func (s Secret) open(aead cipher.AEAD, scope Scope) (Entry, error) {
	value, err := aead.Open(nil, nil, s.Sealed, s.context(scope))
	if err != nil {
		return Entry{}, hint.Wrap(fmt.Errorf("the secret %s is damaged, or the vault's key is another", s.Name), "restore the key, or remove the secret and set it again")
	}
	return Entry{s.Name, string(value), s.Hosts, s.File}, nil
}

func named(name string) func(Secret) bool { return func(s Secret) bool { return s.Name == name } }

// Get looks in each of scopes in turn. The Value is "" if none has the name.
func (v Vault) Get(name string, scopes ...Scope) (Entry, error) {
	for _, scope := range scopes {
		secrets, err := v.List(scope)
		if err != nil {
			return Entry{}, err
		}
		if i := slices.IndexFunc(secrets, named(name)); i >= 0 {
			aead, err := v.cipher()
			if err != nil {
				return Entry{}, err
			}
			return secrets[i].open(aead, scope)
		}
	}
	return Entry{Name: name}, nil
}

// update calls change under a lock, and saves its result.
func (v Vault) update(scope Scope, change func([]Secret) ([]Secret, error)) error {
	held, err := store.Lock(v.dir())
	if err != nil {
		return err
	}
	defer held.Close()
	secrets, err := v.List(scope)
	if err == nil {
		secrets, err = change(secrets)
	}
	switch {
	case err != nil:
		return err
	case len(secrets) == 0:
		return os.Remove(scope.file)
	case len(secrets) > maxSecrets:
		return hint.Wrap(fmt.Errorf("a scope holds at most %d secrets", maxSecrets), "remove some with `hutch secret rm`")
	}
	slices.SortFunc(secrets, func(a, b Secret) int { return strings.Compare(a.Name, b.Name) })
	return cmp.Or(os.MkdirAll(filepath.Dir(scope.file), 0o700), store.WriteDurably(scope.file, &document{Scope: hostpath.Name(scope.Name), Secrets: secrets}))
}

// Set adds or replaces all of entries, or none. One that names neither hosts nor a file keeps what it had.
func (v Vault) Set(scope Scope, entries ...Entry) error {
	if len(entries) == 0 {
		return nil
	}
	return v.update(scope, func(secrets []Secret) ([]Secret, error) {
		aead, err := v.provenCipher()
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			s := Secret{Name: entry.Name, Hosts: entry.Hosts, File: entry.File}
			if i := slices.IndexFunc(secrets, named(s.Name)); i >= 0 && len(s.Hosts) == 0 && s.File == "" {
				s.Hosts, s.File = secrets[i].Hosts, secrets[i].File
			}
			s.Sealed = aead.Seal(nil, nil, []byte(entry.Value), s.context(scope))
			secrets = append(slices.DeleteFunc(secrets, named(s.Name)), s)
		}
		return secrets, nil
	})
}

// provenCipher makes a key if there are no secrets. Otherwise the key must open one, or the vault would end up with two.
func (v Vault) provenCipher() (cipher.AEAD, error) {
	aead, err := v.cipher()
	files := v.files()
	// On a server the key is also that of the other members.
	for others := append(v.Store.Members(), ""); len(files) == 0 && len(others) > 0; others = others[1:] {
		files = Vault{v.Store.Member(others[0])}.files()
	}
	if len(files) == 0 && err != nil {
		if err = v.makeKey(); err == nil {
			return v.cipher()
		}
	}
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		var doc document
		err = cmp.Or(err, store.Read(file, &doc))
		for _, s := range doc.Secrets {
			if _, err = s.open(aead, Scope{Name: string(doc.Scope)}); err == nil {
				return aead, nil
			}
		}
	}
	return aead, err
}

// Remove deletes one.
func (v Vault) Remove(scope Scope, name string) error {
	return v.update(scope, func(secrets []Secret) ([]Secret, error) {
		if !slices.ContainsFunc(secrets, named(name)) {
			return nil, hint.Because(hint.NotFound, fmt.Errorf("the scope %s has no secret of that name", scope.Name), "`hutch secret ls` lists them, with their scopes")
		}
		return slices.DeleteFunc(secrets, named(name)), nil
	})
}

// Copy seeds one scope with the secrets of another that it does not have, and returns their names.
// A login is left out, since a refresh of either twin would void the other.
func (v Vault) Copy(from, to Scope) (names []string, err error) {
	entries, err := v.Entries(from)
	own, ownErr := v.List(to)
	if err = cmp.Or(err, ownErr); err != nil {
		return nil, err
	}
	entries = slices.DeleteFunc(entries, func(e Entry) bool {
		return slices.ContainsFunc(own, named(e.Name)) || strings.HasPrefix(e.Name, LoginPrefix)
	})
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	return names, v.Set(to, entries...)
}

// Entries opens all of a scope's secrets.
func (v Vault) Entries(scope Scope) (entries []Entry, err error) {
	secrets, err := v.List(scope)
	if err != nil || len(secrets) == 0 {
		return nil, err
	}
	aead, err := v.cipher()
	for i := 0; err == nil && i < len(secrets); i++ {
		var entry Entry
		entry, err = secrets[i].open(aead, scope)
		entries = append(entries, entry)
	}
	return entries, err
}

// Empty removes them all.
func (v Vault) Empty(scope Scope) error {
	if err := v.update(scope, func([]Secret) ([]Secret, error) { return nil, nil }); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// SandboxIn returns the name of the sandbox whose secrets a folder has. That need not exist yet.
func (Vault) SandboxIn(folder store.Folder) (string, error) {
	var doc document
	err := store.Read(folder.VaultFile(), &doc)
	return strings.TrimPrefix(string(doc.Scope), "sandbox:"), err
}
