package container

import "github.com/hutch/hutch/internal/link"

// Entry is the hidden command that must call Enter.
const Entry = "__container"

// The roles that this program has in a container.
const (
	roleGuest    = "guest"
	roleVisitor  = "visitor"
	roleNetwork  = "network"
	roleHide     = "hide"
	roleSeal     = "seal"
	roleGiveBack = "give-back"
)

// orders are what Start tells the guest.
type orders struct {
	Binds []orderedBind
	// Empty are the pins, which must show nothing.
	Empty  []string
	Links  []link.Symlink
	Shared []string
}

type orderedBind struct {
	Target   string
	Writable bool
}

// report is what the guest finds, before any other process has run.
type report struct {
	Boot string
	// Direct means that it has connected to directPath.
	Direct bool
	// Files has one for each of the Binds.
	Files []identity
}

type identity struct {
	Device, Inode uint64
	Changed       int64
}
