//go:build linux

package native

// legacyPathCalls is empty: arm64 has only the newer form of each call.
var legacyPathCalls map[uint32][]pathArgument
