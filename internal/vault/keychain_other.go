//go:build !linux

package vault

// reachKeychain has nothing to check: the Keychain and the Credential Manager are always there.
func reachKeychain() error { return nil }
