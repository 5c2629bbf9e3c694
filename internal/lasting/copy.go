package lasting

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/hutch/hutch/internal/archive"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/snapshot"
)

// baseName is what cp would call a copy of path in a folder. "dir/." stands for the contents of dir.
func baseName(path string) string {
	if base := filepath.Base(path); base != ".." && base != "/" && base != "~" {
		return base
	}
	return "."
}

// onHost resolves a path of the user's, but for its last part if keepLast is set. It follows no link that a sandbox could have made.
func (s Sandbox) onHost(path string, keepLast bool) (string, error) {
	written, err := s.Host.Store.Written()
	if err != nil {
		return "", err
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	resolver, rest := hostpath.Resolver{Tainted: written}, ""
	if _, err := os.Lstat(absolute); keepLast || err != nil {
		absolute, rest = filepath.Split(absolute)
	}
	found, err := resolver.Resolve(absolute)
	if planted, is := errors.AsType[*hostpath.PlantedLinkError](err); is {
		return "", hint.Wrap(err, "if you mean that place, name it: "+planted.Target)
	}
	return filepath.Join(found.Path, rest), err
}

func checkText(path string) error {
	if !utf8.ValidString(path) {
		return hint.Wrap(fmt.Errorf("%q is not UTF-8", path), "copy the folder that it is in")
	}
	return nil
}

// CopyIn copies a file or a folder of the host into the sandbox.
func (s Sandbox) CopyIn(ctx context.Context, from, to string) error {
	source, err := s.onHost(from, true)
	if err == nil {
		_, err = os.Lstat(source)
	}
	if err = cmp.Or(err, checkText(baseName(from)+to)); err != nil {
		return err
	}
	if hostpath.Within(s.Host.Store.Dir, source) || hostpath.Within(source, s.Host.Store.Dir) {
		return hint.Wrap(fmt.Errorf("%s is, or holds, hutch's own state", source), "name the files in it that the sandbox needs")
	}
	return s.Unpack(ctx, to, baseName(from), func(inside io.Writer) error { return archive.Pack(inside, source) })
}

// CopyOut copies one out of it. It leaves out every .git, whose settings the user's git would obey.
func (s Sandbox) CopyOut(ctx context.Context, from, to string, limit int64) error {
	target, err := s.onHost(to, false)
	if err = cmp.Or(err, checkText(from)); err != nil {
		return err
	}
	if strings.HasSuffix(to, "/") {
		target += "/"
	}
	var skipped []string
	err = s.Pack(ctx, from, false, func(inside io.Reader) error {
		return archive.Unpack(inside, archive.Target{To: target, Name: baseName(from), Limit: limit, Skip: func(name string) bool {
			if snapshot.InGit(filepath.Base(name)) && len(skipped) < 100 {
				skipped = append(skipped, name)
			}
			return snapshot.InGit(name)
		}})
	})
	if len(skipped) > 0 {
		s.Notify("left out, since your git would run what it names: " + hint.List(skipped))
	}
	if errors.Is(err, archive.ErrTooLarge) {
		return hint.Because(hint.TooLarge, fmt.Errorf("%s is over %s, and was copied only in part", from, policy.FormatSize(limit)), "raise --copy-limit")
	}
	return cmp.Or(ctx.Err(), err)
}

// Pack hands read a file or a folder from inside, as package archive has it. Nothing in it can be trusted.
// ownOnly leaves out what is mounted there from the host.
func (s Sandbox) Pack(ctx context.Context, from string, ownOnly bool, read func(io.Reader) error) error {
	c, err := s.open(ctx, s.Spec, control.Request{Op: control.OpPack, Path: from, OwnOnly: ownOnly}, nil)
	if err != nil {
		return err
	}
	defer c.Close()
	defer context.AfterFunc(ctx, func() { c.Close() })()
	err = read(c.Reader())
	return cmp.Or(ctx.Err(), err)
}

// Unpack puts what write sends, as package archive has it, at a path inside. If that is a folder, it goes in there under name.
func (s Sandbox) Unpack(ctx context.Context, to, name string, write func(io.Writer) error) error {
	c, err := s.open(ctx, s.Spec, control.Request{Op: control.OpUnpack, Path: to, Name: name}, nil)
	if err != nil {
		return err
	}
	defer c.Close()
	defer context.AfterFunc(ctx, func() { c.Close() })()
	go func() { _ = c.Reply(write(c.Writer(link.TypeInput))) }()
	err = c.AwaitReply()
	return cmp.Or(ctx.Err(), err)
}
