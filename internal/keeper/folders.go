package keeper

import (
	"path/filepath"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
)

func (p *plan) folder() store.Folder { return p.host.Store.Folder(p.name) }

func (p *plan) chooseFolders() {
	switch {
	case p.lasting && p.serves != nil:
		p.ownDir = filepath.Join(p.folder().Path(store.OwnFiles), "services", p.serves.Name)
	case p.lasting:
		p.ownDir = p.folder().Path(store.OwnFiles)
	case p.serves != nil || p.lender != "":
		p.ownDir = p.host.Store.ScratchPath()
	}
	switch {
	case p.interior == nil && p.traits == nil:
	case !p.walled:
		p.placeVisitor()
	case p.lasting || p.hasScratch():
		p.wallDir = filepath.Join(p.ownDir, "wall")
	default:
		p.wallDir = p.host.Store.ScratchPath()
	}
}

// hasScratch reports whether ownDir lasts only as long as the sandbox runs.
func (p *plan) hasScratch() bool {
	return !p.lasting && (p.mode == policy.Private || p.serves != nil || p.lender != "")
}

// makeScratch makes the folders that last only as long as the sandbox runs.
func (p *plan) makeScratch() (remove func() error, err error) {
	dir := p.wallDir
	if p.hasScratch() {
		dir = p.ownDir
	}
	if dir == "" || p.lasting {
		return func() error { return nil }, nil
	}
	scratch, err := store.NewScratch(dir)
	return scratch.Remove, err
}
