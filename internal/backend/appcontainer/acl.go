package appcontainer

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"slices"
)

// acl is an access list as Windows stores it. It is edited as bytes, because SetEntriesInAcl
// merges and sorts other people's entries, and an undo must leave them as they were.
type acl []byte

// entry is one ACE of an acl.
type entry []byte

const (
	aclHeader, entryHeader = 8, 8

	allows = 0 // an entry's type

	toFiles, toFolders, onlyBeneath, inherited = 0x1, 0x2, 0x8, 0x10

	mayLook   = 0x1200a0 // SYNCHRONIZE, READ_CONTROL, FILE_READ_ATTRIBUTES and FILE_TRAVERSE
	mayRead   = 0x1200a9 // FILE_GENERIC_READ and FILE_GENERIC_EXECUTE
	mayWrite  = 0x1201bf // FILE_GENERIC_WRITE too, but not the right to change the list
	mayDelete = 0x010000
)

var order = binary.LittleEndian

// allPackages is S-1-15-2-1, which every AppContainer has.
var allPackages = []byte{1, 2, 0, 0, 0, 0, 0, 15, 2, 0, 0, 0, 1, 0, 0, 0}

func newEntry(sid []byte, flags byte, rights uint32) entry {
	return append(order.AppendUint32(order.AppendUint16([]byte{allows, flags}, uint16(entryHeader+len(sid))), rights), sid...)
}

func (e entry) allows(sid []byte) bool {
	return e[0] == allows && bytes.HasPrefix(e[entryHeader:], sid)
}

func entriesFor(sid []byte, wanted access, folder bool) []entry {
	var flags byte
	if folder && wanted >= read {
		flags = toFiles | toFolders
	}
	switch {
	case wanted == none:
		return nil
	case wanted == look:
		return []entry{newEntry(sid, 0, mayLook)}
	case wanted < write:
		return []entry{newEntry(sid, flags, mayRead)}
	case !folder:
		return []entry{newEntry(sid, 0, mayWrite)}
	}
	// Like a mount point, the folder itself cannot be removed or renamed.
	return []entry{newEntry(sid, flags, mayWrite), newEntry(sid, flags|onlyBeneath, mayDelete)}
}

var errMalformed = errors.New("its access list is malformed")

func (a acl) entries() (all []entry, err error) {
	if len(a) < aclHeader {
		return nil, errMalformed
	}
	rest := a[aclHeader:]
	for range order.Uint16(a[4:]) {
		if len(rest) < entryHeader {
			return nil, errMalformed
		}
		size := int(order.Uint16(rest[2:]))
		if size < entryHeader || size > len(rest) {
			return nil, errMalformed
		}
		all, rest = append(all, entry(rest[:size])), rest[size:]
	}
	return all, nil
}

// with returns the list in which sid has just this access.
func (a acl) with(sid []byte, wanted access, folder bool) (acl, error) {
	all, err := a.entries()
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(e entry) bool { return e.allows(sid) })
	// Windows expects a file's own entries before those that it inherits.
	at := slices.IndexFunc(all, func(e entry) bool { return e[1]&inherited != 0 })
	if at < 0 {
		at = len(all)
	}
	all = slices.Insert(all, at, entriesFor(sid, wanted, folder)...)
	edited := append(slices.Clone(a[:aclHeader]), slices.Concat(all...)...)
	if len(edited) > math.MaxUint16 {
		return nil, errors.New("its access list is full")
	}
	order.PutUint16(edited[2:], uint16(len(edited)))
	order.PutUint16(edited[4:], uint16(len(all)))
	return edited, nil
}

// rights returns what the list allows sid on its own file.
func (a acl) rights(sid []byte) (rights uint32) {
	all, _ := a.entries()
	for _, e := range all {
		if e.allows(sid) && e[1]&onlyBeneath == 0 {
			rights |= order.Uint32(e[4:])
		}
	}
	return rights
}
