package ssh

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/vm"
)

const forgetPatience = 2 * time.Minute

// notesDir has a file for each machine in which a lasting sandbox has a folder. Its backend may since have been changed.
func notesDir(host vm.Host, key string) string {
	sandbox, _, _ := strings.Cut(key, "-") // the rest names a service
	return filepath.Join(host.Cache, "joined", sandbox)
}

// note comes before the folder, so that none is forgotten whenever hutch is killed.
func note(host vm.Host, key string, to target) error {
	dir, argument := notesDir(host, key), []byte(to.argument())
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, fmt.Sprintf("%.8x", sha256.Sum256(argument))), argument, 0o600)
}

// Forget removes what a lasting sandbox has kept in machines, and connects to none if it has joined none.
//
// It tries once, since such a machine is often gone for good. The error says what is left, and where.
func Forget(ctx context.Context, host vm.Host, key string) (err error) {
	if !keyPattern().MatchString(key) {
		return fmt.Errorf("%.80q cannot name a folder in the machine", key)
	}
	dir := notesDir(host, key)
	notes, _ := os.ReadDir(dir)
	for _, entry := range notes {
		argument, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
		to, parseErr := parse(string(argument))
		if parseErr != nil {
			continue // it was never written, so no folder was made
		}
		if failure := forgetIn(ctx, host, to, key); failure != nil {
			err = errors.Join(err, fmt.Errorf("if %s still exists, remove %s/kept/%s* there: %w", to.host, stateDir, key, failure))
		}
	}
	return errors.Join(err, os.RemoveAll(dir))
}

func forgetIn(ctx context.Context, host vm.Host, to target, key string) error {
	ctx, cancel := context.WithTimeout(ctx, forgetPatience)
	defer cancel()
	s, err := dial(ctx, host, to, to.rootShell())
	if err != nil {
		return err
	}
	defer s.Close()
	if err = s.call("forget", key); err == nil {
		err = s.expect("forgotten")
	}
	return s.settle(ctx, err)
}
