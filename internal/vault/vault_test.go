package vault

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/hutch/hutch/internal/store"
)

func TestSecretOpensOnlyWhereItWasSealed(t *testing.T) {
	t.Setenv("HUTCH_KEYCHAIN", "off")
	v := Vault{&store.Store{Dir: t.TempDir()}}
	mine, other := Sandbox(v.Store, "a"), Sandbox(v.Store, "A")
	var writers sync.WaitGroup
	for i := range 20 {
		writers.Go(func() {
			if err := v.Set(mine, Entry{Name: fmt.Sprint("KEY", i), Value: "real-value", Hosts: []string{"api.test"}}); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	all, _ := v.List(mine)
	if got, err := v.Get("KEY7", other, mine); got.Value != "real-value" || len(got.Hosts) != 1 || len(all) != 20 {
		t.Fatalf("got %v among %d: %v", got, len(all), err)
	}

	sealed, _ := os.ReadFile(mine.file)
	_ = os.MkdirAll(filepath.Dir(other.file), 0o700)
	_ = os.WriteFile(other.file, sealed, 0o600)
	_ = os.WriteFile(mine.file, bytes.ReplaceAll(sealed, []byte("api.test"), []byte("evil.test")), 0o600)
	for _, scope := range []Scope{mine, other} {
		if value, err := v.Get("KEY7", scope); err == nil {
			t.Errorf("%s opened as %q", scope.Name, value)
		}
	}

	_ = os.WriteFile(mine.file, sealed, 0o600)
	for _, key := range [][]byte{make([]byte, keySize), nil} {
		_ = os.WriteFile(v.keyFile(), key, 0o600)
		for _, scope := range []Scope{mine, User(v.Store)} {
			err := v.Set(scope, Entry{Name: "NEW", Value: "real-value"})
			if after, _ := os.ReadFile(mine.file); err == nil || !bytes.Equal(after, sealed) {
				t.Errorf("without its key, the file changed or there was no error: %v", err)
			}
		}
	}
}
