//go:build !linux

package link

import "testing"

func withDescriptors(t *testing.T) (outside, inside Transport) {
	t.Skip("only Linux passes descriptors")
	return outside, inside
}
