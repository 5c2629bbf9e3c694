//go:build unix

package trust

func hostBundles() []string { return SystemBundles }

func storedRoots() []byte { return nil }
