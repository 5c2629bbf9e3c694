package vault

import (
	"os"
	"testing"

	"github.com/zalando/go-keyring"

	"github.com/hutch/hutch/internal/store"
)

func TestTheKeyGoesToTheCredentialManager(t *testing.T) {
	t.Setenv("HUTCH_KEYCHAIN", "")
	v := Vault{&store.Store{Dir: t.TempDir()}}
	if err := v.Set(User(v.Store), Entry{Name: "KEY", Value: "real-value"}); err != nil {
		t.Fatal(err)
	}
	account, err := os.ReadFile(v.accountFile())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = keyring.Delete(keychainService, string(account)) })
	unlocked.Clear()
	if got, err := v.Get("KEY", User(v.Store)); got.Value != "real-value" {
		t.Error(err)
	}
	if _, err := os.Stat(v.keyFile()); err == nil {
		t.Error("the key is in a file too")
	}
}
