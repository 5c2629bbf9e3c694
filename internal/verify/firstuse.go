package verify

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
)

// proved records that a backend has held on this machine. It lapses with either half of Subject.
type proved struct {
	store.Versioned
	// Subject tells this build of hutch and this version of the system from others.
	Subject string `json:"subject"`
}

// FirstUse refuses a backend that has not been run on real hardware, unless all its boundaries hold on this machine.
// They are tried once for each build of hutch and each version of the system.
func FirstUse(ctx context.Context, host keeper.Host, name string, notify func(string)) error {
	program, err := os.Stat(host.Program)
	if err != nil {
		return err
	}
	file := filepath.Join(host.Store.CacheDir(), "proved-"+name+".json")
	now, known := proved{Subject: fmt.Sprint(program.Size(), program.ModTime().UnixNano(), systemVersion())}, proved{}
	if store.Read(file, &known) == nil && known.Subject == now.Subject {
		return nil
	}
	notify(name + " has not yet been run on real hardware, so its boundaries are tried here first")
	if err := prove(ctx, host, name); err != nil {
		return hint.Wrap(fmt.Errorf("the %s backend is refused on this machine: %w", name, err),
			"`hutch verify` shows each check; please report what it prints", "--backend image:IMAGE uses Docker or Podman instead")
	}
	if os.MkdirAll(host.Store.CacheDir(), 0o700) == nil {
		_ = store.Write(file, &now) // or else it is tried again
	}
	return nil
}

func prove(ctx context.Context, host keeper.Host, name string) error {
	host.Prove = nil
	if err := host.Probe(name); err != nil {
		return err
	}
	plain := policy.Policy{Backend: name, Workspace: string(policy.Private), Net: string(policy.NetList), File: os.DevNull}
	proofs, err := Run(ctx, host, plain, func(string) {})
	var surprises []string
	for _, p := range proofs {
		if p.Got != p.Expected {
			surprises = append(surprises, fmt.Sprintf("%s: %q %s", p.Boundary, p.Action, p.Got))
		}
	}
	if err == nil && len(surprises) > 0 {
		err = errors.New(strings.Join(surprises, "; "))
	}
	return err
}
