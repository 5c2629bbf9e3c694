package backend

// InPlace is a Backend that cannot mount: it only grants or denies the host's paths, where they are.
//
// In its Plan each Mount has its Source as its Target, and is a System, a Tool, a Shared or a Private, which are
// granted with all beneath them, or a Hide or a Seal, which take from an earlier one. A hidden path need not read
// as empty: opening it may fail. Owner.Dir is a granted, writable folder for the guest's files, which must be the
// guest's Dir. The guest serves a proxy, since it cannot catch connections, and no other way may lead out.
type InPlace interface {
	Backend
	Traits() Traits
}

// Traits say what a keeper must plan around.
type Traits struct {
	// Denies means that a Hide or a Seal holds within a writable folder, even for a file that is replaced or made later.
	// Otherwise a Plan has none there, and the workspace is a copy by default.
	Denies bool
	// SystemFolders, if set, are granted in the place of Linux's. Those that do not exist are left out.
	SystemFolders []string
	// Env is set for every command, as NAME=VALUE.
	Env []string
	// NoServers means that nothing inside can listen on a TCP port.
	NoServers bool
	// Unproven means that it has not been run on real hardware. Each machine then proves it before its first use.
	Unproven bool
}

// Knocker is a Wall whose servers are reached without the keeper.
type Knocker interface {
	// Knocked reports whether a connection waits for one of them.
	Knocked() bool
}
