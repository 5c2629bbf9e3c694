package keeper

import "strings"

const podKind = "kubernetes"

// OutlivesMachine reports whether a backend's sandboxes are elsewhere, so that a keeper on any machine can take one over.
func OutlivesMachine(backend string) bool { return strings.HasPrefix(backend, podKind+":") }
