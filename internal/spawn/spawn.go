// Package spawn forks the hutch program as a guest. It imports next to nothing,
// so that a run can do so before the rest of the program has been initialised.
package spawn

const (
	// LinkVersion is that of the protocol between a keeper and its guest.
	LinkVersion = 2
	// NativeEntry is the hidden command of a native sandbox's guest.
	NativeEntry = "__native-guest"
)
