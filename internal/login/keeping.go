package login

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"

	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/vault"
)

// MaxFile bounds an agent's login file.
const MaxFile = 1 << 20

// Place is where a login is kept.
type Place interface {
	fmt.Stringer
	// Load returns no Access if there is none.
	Load() (Tokens, error)
	Save(Tokens) error
}

// InVault is an entry of the vault.
type InVault struct {
	Vault vault.Vault
	Scope vault.Scope
	Name  string
}

func (v InVault) String() string { return "the vault (" + v.Scope.Name + ")" }

// Load implements Place.
func (v InVault) Load() (t Tokens, err error) {
	entry, err := v.Vault.Get(v.Name, v.Scope)
	if err == nil && entry.Value != "" {
		err = json.Unmarshal([]byte(entry.Value), &t)
	}
	return t, err
}

// Save implements Place.
func (v InVault) Save(t Tokens) error {
	value, _ := json.Marshal(t)
	return v.Vault.Set(v.Scope, vault.Entry{Name: v.Name, Value: string(value)})
}

// OnHost is the file of the agent on the host. A refresh voids the token in it, so the new one is written back.
type OnHost struct {
	Service *Service
	Path    string
}

func (h OnHost) String() string { return h.Path }

var errNoLogin = errors.New("it is not JSON")

func (h OnHost) read() (doc document, err error) {
	data, err := hostpath.ReadFile(h.Path, MaxFile)
	if errors.Is(err, fs.ErrNotExist) {
		return document{}, nil
	}
	if err == nil && (json.Unmarshal(data, &doc) != nil || doc == nil) {
		return nil, errNoLogin
	}
	return doc, err
}

// Load implements Place.
func (h OnHost) Load() (Tokens, error) {
	doc, err := h.read()
	if errors.Is(err, errNoLogin) {
		return Tokens{}, nil // the agent would not take it for one either
	} else if err != nil {
		return Tokens{}, err
	}
	return h.Service.read(doc), nil
}

// Save implements Place.
func (h OnHost) Save(t Tokens) error {
	doc, err := h.read()
	if err != nil {
		return err
	}
	h.Service.write(doc, t)
	data, _ := json.Marshal(doc)
	return hostpath.WriteDurably(h.Path, data)
}

// checkWritable must hold before a refresh, whose result would otherwise be lost.
func (h OnHost) checkWritable() error {
	if !hostpath.Writable(filepath.Dir(h.Path)) {
		return fmt.Errorf("the host's login has expired, and %s cannot be written: refresh it by running the agent on the host", h.Path)
	}
	return nil
}

// InMemory lasts as long as the sandbox.
type InMemory struct {
	mu     sync.Mutex
	tokens Tokens
}

func (*InMemory) String() string { return "this run's memory" }

// Load implements Place.
func (m *InMemory) Load() (Tokens, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.tokens, nil
}

// Save implements Place.
func (m *InMemory) Save(t Tokens) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tokens = t
	return nil
}
