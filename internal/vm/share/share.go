// Package share serves a plan's mounts, as one tree, to the FUSE client of a guest kernel that may be hostile.
//
// It is the wall for files. Each request is judged afresh, by a walk from the root that takes one name at a time
// and follows no link, so nothing that the guest remembers or invents gives it more than the plan does.
// It does not tell the guest's accounts apart, and locks stay in the guest.
package share

// maxData bounds one read or write.
const maxData = 512 << 10

// MaxMessage bounds a request and a reply. A buffer for reading /dev/fuse must be at least as large.
const MaxMessage = maxData + 4096
