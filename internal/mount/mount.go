// Package mount makes and places mounts by descriptor. No path is allowed to cross
// a link: a sandbox that is running beside this one may be changing the tree.
package mount

// What covers are made from, in every sandbox. They are read-only.
const (
	CoverDir  = "/run/.cover"
	EmptyFile = CoverDir + "/file"
	EmptyDir  = CoverDir + "/folder"
)
