package keeper

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/secret"
	"github.com/hutch/hutch/internal/vault"
)

func (p *plan) reveals(name string) bool { return slices.Contains(p.policy.Reveal, name) }

func (p *plan) findRevealed() (err error) {
	if p.revealed, err = p.reveal(p.policy.Reveal, p.revealed); err != nil {
		return err
	}
	p.setRevealed(p.revealed)
	return nil
}

func (p *plan) setRevealed(entries []vault.Entry) {
	for _, entry := range entries {
		if entry.File == "" {
			p.env[entry.Name] = entry.Value
		}
	}
}

// reveal keeps those of inside that have left the vault, since nothing takes them back.
func (p *plan) reveal(names []string, inside []vault.Entry) (entries []vault.Entry, err error) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if !policy.ValidEnvName(name) {
			return nil, hint.Wrap(errors.New("--reveal takes the name of a secret, never its value"), "write it like --reveal DB_PASSWORD")
		}
		entry, err := p.requireSecret("--reveal", name)
		if i := slices.IndexFunc(inside, func(old vault.Entry) bool { return old.Name == name }); i >= 0 && errors.Is(err, errNoSecret) {
			entry, err = inside[i], nil
		}
		if err == nil && len(entry.Value) < secret.MinLength {
			err = hint.Wrap(fmt.Errorf("--reveal %s: a value under %d bytes cannot be masked", name, secret.MinLength), "pass it as it is with -e "+name)
		}
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// addSecretFiles comes after every other mount, to know whose folder each lands in.
func (p *plan) addSecretFiles() error {
	for _, entry := range p.revealed {
		if entry.File == "" {
			continue
		}
		target := entry.File
		if rest, inHome := strings.CutPrefix(target, "~/"); inHome {
			target = filepath.Join(p.user.homeMount(), rest)
		} else if hostpath.Within(target, p.user.home) {
			target = p.user.homeMount() + strings.TrimPrefix(target, p.user.home)
		}
		holder := p.view.holder(target)
		if holder.Kind == backend.Shared || holder.Target == target || p.view.hasMountUnder(target) || hostpath.WithinAny(target, []string{"/proc", "/sys", "/dev", link.GuestDir}) ||
			p.project != "" && hostpath.Within(target, p.project) {
			return hint.Wrap(fmt.Errorf("--reveal %s: %s is in the project or a shared folder, or is taken", entry.Name, target),
				"set it again with a place like --file '~/.config/NAME' or --file /run/secrets/NAME")
		}
		p.view.add(backend.Mount{Kind: backend.GuestFile, Source: secretFile(entry).Name, Target: target}, "secret "+entry.Name)
	}
	return nil
}

func secretFile(entry vault.Entry) link.File {
	return link.File{Name: "secret." + entry.Name[:min(len(entry.Name), 200)], Head: []byte(entry.Value), Sealed: true}
}

func (p *plan) secretFiles() []vault.Entry {
	return slices.DeleteFunc(slices.Clone(p.revealed), func(entry vault.Entry) bool { return entry.File == "" })
}

// hasSameFiles reports whether two plans need the same mounts for their secrets.
func (p *plan) hasSameFiles(other *plan) bool {
	return slices.EqualFunc(p.secretFiles(), other.secretFiles(), func(a, b vault.Entry) bool { return a.Name == b.Name && a.File == b.File })
}

// mask hides values from now on. None is forgotten, since any process may have kept it.
func (s *sandbox) mask(entries []vault.Entry) {
	s.masking.Lock()
	defer s.masking.Unlock()
	for _, entry := range entries {
		s.masked = s.masked.Masking(entry.Value)
	}
}

func (s *sandbox) masks() secret.Patterns {
	s.masking.Lock()
	defer s.masking.Unlock()
	return s.masked
}

// masker returns the filter for the frames of one command.
func (s *sandbox) masker() func(link.Frame) []link.Frame {
	outputs := []link.Type{link.TypeStdout, link.TypeStderr, link.TypeTerminal}
	scrubbers := make([]secret.Scrubber, len(outputs))
	return func(frame link.Frame) (frames []link.Frame) {
		masks := s.masks()
		for i := 0; len(masks) > 0 && i < len(outputs); i++ {
			if scrubbers[i].Patterns = masks; frame.Type == outputs[i] {
				frame.Payload = scrubbers[i].Next(frame.Payload, false)
			} else if frame.Type == link.TypeExit {
				if held := scrubbers[i].Next(nil, true); len(held) > 0 {
					frames = append(frames, link.Frame{Type: outputs[i], Payload: held})
				}
			}
		}
		return append(frames, frame)
	}
}
