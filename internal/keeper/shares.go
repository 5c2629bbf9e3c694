package keeper

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
)

// share is one --ro or --rw.
type share struct {
	flag     string
	source   hostpath.Resolved
	target   string
	writable bool
}

// parseShares puts --rw first, so that --ro wins for a path that has both.
func (p *plan) parseShares() ([]share, error) {
	var shares []share
	for i, text := range slices.Concat(p.policy.ReadWrite, p.policy.ReadOnly) {
		s := share{flag: "--ro", writable: i < len(p.policy.ReadWrite)}
		if s.writable {
			s.flag = "--rw"
		}
		if err := p.parseShare(text, &s); err != nil {
			return nil, fmt.Errorf("%s %s: %w", s.flag, text, err)
		}
		if s.writable {
			p.taint(s.source.Path, true)
		}
		shares = append(shares, s)
	}
	return shares, nil
}

func (p *plan) parseShare(text string, s *share) (err error) {
	const form = "it takes an existing PATH, or HOST:INSIDE with INSIDE absolute"
	source, inside := text, ""
	if i := strings.LastIndex(text, ":"); i >= 0 && (strings.HasPrefix(text[i:], ":/") || strings.HasPrefix(text[i:], ":~/")) {
		source, inside = text[:i], text[i+1:]
	}
	if source == "" {
		return hint.Wrap(errors.New("no path is named"), form)
	}
	if s.source, err = p.resolve(source); err != nil {
		return hint.Wrap(err, form)
	}
	path := s.source.Path
	if what := p.tooWideToShare(path); what != "" && (s.writable || !slices.Contains(p.systemFolders(), path) || inside != "") {
		return hint.Wrap(fmt.Errorf("%s cannot be shared: it is %s", path, what), "name the folders in it that the command needs")
	}
	if !s.source.Mode.IsDir() && !s.source.Mode.IsRegular() && s.source.Mode&(os.ModeSocket|os.ModeNamedPipe) == 0 {
		return hint.Wrap(fmt.Errorf("%s is a device", path), "a sandbox can be given files, folders and sockets")
	}
	if s.target = path; inside == "" {
		return nil
	}
	s.source.Links = nil
	if s.target, err = p.absolute(inside); err != nil {
		return err
	}
	s.target = filepath.Clean(s.target)
	if hostpath.Within(s.target, p.user.home) {
		s.target = p.user.homeMount() + strings.TrimPrefix(s.target, p.user.home)
	}
	if hostpath.Within(p.user.homeMount(), s.target) || hostpath.Within(p.dir, s.target) || hostpath.Within(link.GuestDir, s.target) ||
		s.target == "/etc" || hostpath.WithinAny(s.target, []string{"/proc", "/sys", "/dev", link.GuestDir}) {
		return hint.Wrap(fmt.Errorf("the sandbox needs %s for itself", s.target), "choose another place inside, like /data")
	}
	return nil
}

func (p *plan) addShares(shares []share) error {
	v := &p.view
	slices.SortStableFunc(shares, func(a, b share) int { return len(a.target) - len(b.target) })
	for _, s := range shares {
		path, holder := s.source.Path, v.holder(s.target)
		v.granted, v.links = append(v.granted, path), append(v.links, s.source.Links...)
		there := filepath.Join(holder.Source, strings.TrimPrefix(s.target, holder.Target))
		shown := showsHost(holder) && there == path
		sealed := slices.ContainsFunc(v.covers, func(c cover) bool { return hostpath.Within(path, c.path) })
		switch {
		case shown && holder.Kind == backend.System && slices.Contains(p.systemFolders(), path):
		case shown && holder.Kind == backend.Shared && holder.Writable && !s.writable:
			// As a cover it is put back when the host replaces the file.
			v.covers = append(v.covers, cover{kind: backend.Seal, path: path, why: s.flag})
		case shown && holder.Kind == backend.Shared && holder.Writable == s.writable && !sealed:
			// It is there already, and naming it lifts its mask.
		default:
			if _, err := os.Lstat(there); holder.Kind == backend.Shared && err != nil {
				return hint.Wrap(fmt.Errorf("%s %s: hutch makes no mount points in %s", s.flag, s.target, holder.Source),
					"create "+there+" first, or choose another place inside")
			}
			v.add(backend.Mount{Kind: backend.Shared, Source: path, Target: s.target, Writable: s.writable}, s.flag)
		}
	}
	return nil
}

// applyHides comes last, since --hide wins over whatever shares a path.
func (p *plan) applyHides() error {
	v := &p.view
	for _, text := range p.policy.Hide {
		found, err := p.resolve(text)
		if text == "" {
			err = errors.New("no path is named")
		}
		if err != nil {
			return hint.Wrap(fmt.Errorf("--hide %s: %w", text, err), "only a file or a folder that exists can be hidden")
		}
		path := found.Path
		if p.onImage() && slices.Contains(p.asked.Hide, text) && hostpath.WithinAny(path, systemFolders) && !showsHost(v.holder(path)) {
			return hint.Wrap(fmt.Errorf("--hide %s: only your own files can be hidden, and that one is the image's", text), "drop it, or build an image without that file")
		}
		if hostpath.Within(p.project, path) {
			return hint.Wrap(fmt.Errorf("--hide %s would hide the workspace", text), "for a sandbox with no project, use --workspace private")
		}
		v.mounts = slices.DeleteFunc(v.mounts, func(m viewMount) bool {
			return showsHost(m.Mount) && hostpath.Within(m.Source, path) || m.Kind == backend.GuestFile && hostpath.Within(m.Target, path)
		})
		v.hidden = append(v.hidden, path)
		v.covers = append(v.covers, cover{backend.Hide, path, "--hide", coverAndFollow})
	}
	return nil
}
