package envd

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

func TestAnUploadOfTenTimesTheSizeAfterGzipIsRefused(t *testing.T) {
	var mebibyte bytes.Buffer
	zipper := gzip.NewWriter(&mebibyte)
	_, _ = zipper.Write(make([]byte, 1<<20))
	testkit.Check(t, zipper.Close())
	unzip := func(mebibytes int64) (int64, error) {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/files", testkit.Repeat(mebibyte.Bytes(), mebibytes))
		r.Header.Set("Content-Encoding", "gzip")
		body, err := decompressed(httptest.NewRecorder(), r)
		testkit.Check(t, err)
		return io.Copy(io.Discard, clientsBytes{body})
	}
	if size, err := unzip(16); size != 16<<20 || err != nil {
		t.Errorf("after %d bytes: %v", size, err)
	}
	if !testkit.Long() {
		return
	}
	if size, err := unzip(10 * 16 << 10); size != 16<<30 || !strings.Contains(fmt.Sprint(err), "over 16 GiB") {
		t.Errorf("after %d bytes: %v", size, err)
	}
}
