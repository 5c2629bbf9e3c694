//go:build unix

package guest

func canResize() bool { return true }
