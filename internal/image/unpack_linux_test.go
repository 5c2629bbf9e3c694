package image

import (
	"archive/tar"
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// The entries all name the root, since so many real files would take minutes.
func TestALayerOfTenTimesTheFilesIsRefused(t *testing.T) {
	var header bytes.Buffer
	testkit.Check(t, tar.NewWriter(&header).WriteHeader(&tar.Header{Name: "./"}))
	testkit.Check(t, stack{t.TempDir() + "/top"}.unpack(testkit.Repeat(header.Bytes(), 10_000)))
	if !testkit.Long() {
		return
	}
	layer := testkit.Repeat(header.Bytes(), 50_000_000)
	err := stack{t.TempDir() + "/top"}.unpack(layer)
	if read := 50_000_000 - layer.N/512; read != 5_000_001 || !strings.Contains(fmt.Sprint(err), "over 5000000 files") {
		t.Errorf("after %d entries: %v", read, err)
	}
}
