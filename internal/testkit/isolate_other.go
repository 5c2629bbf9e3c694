//go:build !linux

package testkit

// notIsolated stays empty: the walls here need no namespaces.
var notIsolated string

// isolate leaves the tests on the machine's network, since only Linux can give them their own.
func isolate() (status int, done bool) { return 0, false }
