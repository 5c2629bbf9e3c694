package virtual

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hutch/hutch/internal/filelock"
	"github.com/hutch/hutch/internal/vm"
	"github.com/hutch/hutch/internal/vm/boot"
	"github.com/hutch/hutch/internal/vm/disks"
	"github.com/hutch/hutch/internal/vm/line"
)

// A template is a machine that was saved before it had a sandbox, so one serves every image and project. There is one for each size.
const (
	templatesDir  = "templates"
	keptTemplates = 4
	draftSuffix   = ".new"
)

// fromTemplate returns nil, and no error, if the machine must boot after all.
func (w *wall) fromTemplate(ctx context.Context) (*connection, error) {
	spec := w.spec
	key := sha256.Sum256(fmt.Append(nil, w.Name, " ", w.fitness.Build, " ", w.bootID, " ", spec.CPUs, spec.Memory))
	spec.From = filepath.Join(spec.Cache, templatesDir, fmt.Sprintf("%.12x", key))
	if os.Chtimes(spec.From, time.Now(), time.Now()) != nil {
		if made, err := w.makeTemplate(ctx, spec.From); !made {
			return nil, err
		}
	}
	c, err := w.boot(ctx, spec)
	if err == nil || ctx.Err() != nil {
		return c, err
	}
	if errors.Is(err, vm.ErrDamaged) {
		w.plan.Owner.Notify("the template could not be loaded, and will be made again: " + err.Error())
	}
	_ = os.RemoveAll(spec.From)
	return nil, nil //nolint:nilnil // as documented
}

// makeTemplate fails only if the machine does not boot.
func (w *wall) makeTemplate(ctx context.Context, dir string) (made bool, err error) {
	all := filepath.Dir(dir)
	if os.MkdirAll(all, 0o700) != nil {
		return false, nil //nolint:nilerr // it can do without
	}
	held, err := filelock.Hold(all, filelock.Exclusive|filelock.NoWait)
	if err != nil {
		return false, nil //nolint:nilerr // another start is making one, and booting is no slower than waiting
	}
	defer held.Close()
	dropTemplates(all, keptTemplates-1)
	draft := dir + draftSuffix
	defer os.RemoveAll(draft)
	spec := w.spec
	spec.Dir, spec.Root, spec.Data, spec.Lasting = draft, filepath.Join(draft, "root"), filepath.Join(draft, "data"), true
	saved := filepath.Join(draft, machineDir)
	if cmp.Or(os.MkdirAll(saved, 0o700), makeBlank(spec.Root), makeBlank(spec.Data)) != nil {
		return false, nil
	}
	c, err := w.connect(ctx, spec)
	if err != nil {
		return false, err
	}
	defer c.close()
	if _, err := c.askWithin(ctx, w.patience(), line.Request{Op: line.Hush}); err != nil {
		return false, err
	}
	return c.machine.(vm.Saver).Save(ctx, saved) == nil && os.Rename(saved, dir) == nil, context.Cause(ctx)
}

// makeBlank makes a disk that takes no space, and is as large as any: the kernel keeps the size that it has seen first.
func makeBlank(path string) error {
	return cmp.Or(os.WriteFile(path, nil, 0o600), os.Truncate(path, disks.MaxSize))
}

// dropTemplates needs the folder's lock. It keeps some of those that were used in the last week, the latest first.
func dropTemplates(all string, keep int) (removed []string) {
	entries, _ := os.ReadDir(all)
	used := func(entry os.DirEntry) time.Time {
		if info, err := entry.Info(); err == nil && filepath.Ext(entry.Name()) != draftSuffix {
			return info.ModTime()
		}
		return time.Time{}
	}
	slices.SortFunc(entries, func(a, b os.DirEntry) int { return used(b).Compare(used(a)) })
	for i, entry := range entries {
		if path := filepath.Join(all, entry.Name()); (i >= keep || time.Since(used(entry)) > 7*24*time.Hour) && os.RemoveAll(path) == nil {
			removed = append(removed, path)
		}
	}
	return removed
}

// Prune frees the disks of the images that are gone, and the kernels and templates that have not been used for a week.
func Prune(cache string, keptImages []string) []string {
	removed := append(disks.Prune(cache, keptImages), boot.Prune(cache)...)
	all := filepath.Join(cache, templatesDir)
	if held, err := filelock.Hold(all, filelock.Exclusive|filelock.NoWait); err == nil {
		defer held.Close()
		removed = append(removed, dropTemplates(all, keptTemplates)...)
	}
	return removed
}
