package offboard

import (
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/crash"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/secret"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/team"
)

const (
	manifestFile    = "manifest.json"
	manifestVersion = 1
	maxManifest     = 64 << 20
	// longestSave bounds the backup of one sandbox.
	longestSave = 6 * time.Hour
)

// manifest describes a backup, which is a folder. The database has its checksum, and it has those of the other files.
type manifest struct {
	Version   int       `json:"version"`
	Member    string    `json:"member"`
	Made      time.Time `json:"made"`
	Sandboxes []saved   `json:"sandboxes"`
	// Skipped could not be backed up.
	Skipped []string `json:"skipped,omitempty"`
}

type saved struct {
	Name    string   `json:"name"`
	Backend string   `json:"backend,omitempty"`
	Volumes []volume `json:"volumes"`
}

// volume is a folder inside, as a compressed tar.
type volume struct {
	// Path is "~" for the home, and "." for the workspace.
	Path   string `json:"path"`
	File   string `json:"file"`
	SHA256 string `json:"sha256"`
	changes
}

// folder has a part of the checksum in its name, so a replica that was too slow cannot replace the one on record.
func (c Clerk) folder(h team.Handover) string {
	return filepath.Join(c.Dir(), fmt.Sprintf("%s-%.12s", h.Backup, h.Checksum))
}

// dropDrafts removes what attempts that were cut short have left.
func (c Clerk) dropDrafts(h team.Handover) error {
	entries, err := os.ReadDir(c.Dir())
	for _, entry := range entries {
		if path := filepath.Join(c.Dir(), entry.Name()); strings.HasPrefix(entry.Name(), h.Backup+"-") && path != c.folder(h) {
			err = cmp.Or(err, os.RemoveAll(path))
		}
	}
	return err
}

// backUp sets the checksum, once all of the backup is on disk and has been read back.
func (c Clerk) backUp(ctx context.Context, desk *hub.Hub, h *team.Handover) error {
	leaver, err := team.GetMember(ctx, c.DB, h.Member)
	values, valuesErr := secretValues(desk)
	if err = cmp.Or(err, valuesErr, os.MkdirAll(c.Dir(), 0o700)); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(c.Dir(), h.Backup+"-draft-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	m := manifest{Version: manifestVersion, Member: leaver.Label(), Made: time.Now().UTC()}
	for name, err := range sandboxes(desk) {
		if err == nil {
			err = m.add(ctx, desk, name, draft, values)
		}
		if err != nil {
			m.Skipped = append(m.Skipped, name)
		}
		if err := excuse(ctx, h, about(name, err)); err != nil {
			return err
		}
	}
	data, _ := json.MarshalIndent(m, "", "  ")
	h.Checksum = fmt.Sprintf("%x", sha256.Sum256(data))
	if err := hostpath.WriteDurably(filepath.Join(draft, manifestFile), data); err != nil {
		return err
	}
	if err := os.Rename(draft, c.folder(*h)); err != nil {
		return err
	}
	if parent, err := os.Open(c.Dir()); err == nil {
		_ = parent.Sync() // not every system can
		parent.Close()
	}
	return c.Verify(*h)
}

// add leaves no file of a sandbox that fails, and leaves it stopped either way.
func (m *manifest) add(ctx context.Context, desk *hub.Hub, name, folder string, values secret.Patterns) error {
	// Again, since one that could not be frozen must not start.
	if err := freeze(ctx, desk, name); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, longestSave)
	defer cancel()
	s, err := save(ctx, desk, name, filepath.Join(folder, fmt.Sprint(len(m.Sandboxes)+1)), values)
	crash.Point()
	if err = cmp.Or(err, desk.Client.Stop(context.WithoutCancel(ctx), name)); err == nil {
		m.Sandboxes = append(m.Sandboxes, s)
		return nil
	}
	for _, v := range s.Volumes {
		_ = os.Remove(filepath.Join(folder, v.File)) // it may not have been begun
	}
	return err
}

func secretValues(desk *hub.Hub) (values secret.Patterns, _ error) {
	v, scopes, err := ownScopes(desk)
	for _, scope := range scopes {
		entries, entriesErr := v.Entries(scope)
		if err = cmp.Or(err, entriesErr); err != nil {
			break
		}
		for _, entry := range entries {
			values = values.Masking(entry.Value)
		}
	}
	return values, err
}

// save asks the sandbox's own guest, so it is the same on every backend, and the host follows nothing that is in there.
func save(ctx context.Context, desk *hub.Hub, name, prefix string, values secret.Patterns) (saved, error) {
	spec, err := desk.Sandbox(name).Spec()
	if err != nil {
		return saved{}, err
	}
	limits, err := desk.Rules().Ceiling()
	if err == nil {
		limits, err = spec.Policy.Limits(limits)
	}
	s := saved{Name: name, Backend: spec.Policy.Backend, Volumes: []volume{{Path: "~", File: "-home.tar.gz"}}}
	if mode := policy.WorkspaceMode(spec.Policy.Workspace); mode == policy.Private || mode == policy.Copy {
		s.Volumes = append(s.Volumes, volume{Path: ".", File: "-workspace.tar.gz"})
	}
	for i := 0; err == nil && i < len(s.Volumes); i++ {
		v := &s.Volumes[i]
		file := prefix + v.File
		// Twice, since hard links and holes are written out.
		f := filter{inHome: v.Path == "~", values: values, room: 2 * max(limits.Disk, spec.DefaultDisk)}
		v.File = filepath.Base(file)
		pack := func() error {
			return desk.Sandbox(name).Pack(ctx, v.Path, true, func(inside io.Reader) error { return v.write(file, f, inside) })
		}
		if err = pack(); err != nil {
			// A file that its owner has made unreadable must not hold the rest up.
			_, _ = desk.Client.Exec(ctx, name, hutch.Exec{Args: []string{"/bin/sh", "-c", "PATH=/usr/bin:/bin chmod -R u+rX " + v.Path}, Timeout: time.Hour})
			err = pack()
		}
	}
	return s, err
}

func (v *volume) write(path string, f filter, inside io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	sum := sha256.New()
	compressed, _ := gzip.NewWriterLevel(io.MultiWriter(file, sum), gzip.BestSpeed)
	v.changes, err = f.copy(compressed, inside)
	err = cmp.Or(err, compressed.Close(), file.Sync())
	v.SHA256 = hex.EncodeToString(sum.Sum(nil))
	return err
}

func damaged(path string, cause error) error {
	if failure, is := errors.AsType[*fs.PathError](cause); is {
		cause = failure.Err
	}
	return hint.Because(hint.Conflict, fmt.Errorf("the backup's %s/%s: %w", filepath.Base(filepath.Dir(path)), filepath.Base(path), cause), "the operator must put back a good copy of it")
}

var errChecksum = errors.New("it does not match its checksum")

func (c Clerk) readManifest(h team.Handover) (m manifest, _ error) {
	path := filepath.Join(c.folder(h), manifestFile)
	data, err := hostpath.ReadFile(path, maxManifest)
	if err == nil && fmt.Sprintf("%x", sha256.Sum256(data)) != h.Checksum {
		err = errChecksum
	}
	if err == nil {
		err = json.Unmarshal(data, &m)
	}
	if err != nil {
		return m, damaged(path, err)
	} else if m.Version > manifestVersion {
		return m, hint.Wrap(fmt.Errorf("%s was written by a newer hutchd", path), "upgrade hutchd")
	}
	return m, nil
}

// Verify checks every byte of a handover's backup.
func (c Clerk) Verify(h team.Handover) error {
	m, err := c.readManifest(h)
	for _, s := range m.Sandboxes {
		for _, v := range s.Volumes {
			err = cmp.Or(err, v.read(c.folder(h), nil))
		}
	}
	return err
}

// read checks the file, and then hands its tar to use, if that is set.
func (v volume) read(folder string, use func(io.Reader) error) error {
	path := filepath.Join(folder, filepath.Base(v.File))
	file, err := os.Open(path)
	if err != nil {
		return damaged(path, err)
	}
	defer file.Close()
	sum := sha256.New()
	size, err := io.Copy(sum, file)
	if err != nil || hex.EncodeToString(sum.Sum(nil)) != v.SHA256 {
		return damaged(path, cmp.Or(err, errChecksum))
	} else if use == nil {
		return nil
	}
	content, err := gzip.NewReader(io.NewSectionReader(file, 0, size))
	if err != nil {
		return damaged(path, err)
	}
	return use(content)
}
