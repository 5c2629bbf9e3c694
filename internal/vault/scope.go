package vault

import (
	"path/filepath"

	"github.com/hutch/hutch/internal/store"
)

// Scope is whose a secret is.
type Scope struct {
	// Name is "user", "project:PATH", "sandbox:NAME", "shared:NAME" or "container-NAME".
	Name string
	file string
}

// User is the scope of every sandbox.
func User(s *store.Store) Scope { return Scope{"user", filepath.Join(s.Root(), "vault", "vault.json")} }

// Project is the scope of every sandbox of the project at path.
func Project(s *store.Store, path string) Scope {
	return Scope{"project:" + path, filepath.Join(s.ProjectDir(path), "vault.json")}
}

// Sandbox is the scope of one sandbox, and is removed with it.
func Sandbox(s *store.Store, name string) Scope {
	return Scope{"sandbox:" + name, s.Folder(name).VaultFile()}
}

// Shared is a scope that no sandbox looks in. It seeds those of new ones.
func Shared(s *store.Store, name string) Scope {
	return Scope{"shared:" + name, s.SharedVaultFile(name)}
}

// Container is the scope of every sandbox in a container of the user's own.
func Container(s *store.Store, name string) Scope {
	return Scope{ContainerPrefix + name, s.SharedVaultFile("\x00" + name)} // no shared one can have that name
}

// ContainerPrefix and a container's name make that of its scope.
const ContainerPrefix = "container-"
