package trust_test

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/testkit"
	"github.com/hutch/hutch/internal/trust"
)

var hosts = []policy.Host{"api.test", "192.0.2.1", policy.Localhost, policy.Host(strings.Repeat("long.", 20) + "test")}

func newAuthority(t *testing.T) (*trust.Authority, string) {
	authority, err := trust.NewAuthority()
	testkit.Check(t, err)
	return authority, string(trust.PEM(authority.Certificate()))
}

func TestALeafIsValidForItsHostAndAuthorityOnly(t *testing.T) {
	authority, root := newAuthority(t)
	_, stranger := newAuthority(t)
	for _, host := range hosts {
		leaf, err := authority.Leaf(host)
		testkit.Check(t, err)
		parsed, err := x509.ParseCertificate(leaf.Certificate[0])
		testkit.Check(t, err)
		verifies := func(root, name string) bool {
			pool := x509.NewCertPool()
			pool.AppendCertsFromPEM([]byte(root))
			_, err := parsed.Verify(x509.VerifyOptions{Roots: pool, DNSName: name})
			return err == nil
		}
		if !verifies(root, string(host)) || verifies(root, "other.test") || verifies(stranger, string(host)) ||
			verifies(root, "127.0.0.1") != (host == policy.Localhost) || parsed.IsCA {
			t.Errorf("the leaf for %s is valid for too much or too little", host)
		}
		if again, _ := authority.Leaf(host); again != leaf {
			t.Errorf("the leaf for %s was made twice", host)
		}
	}
}

// Python asks OpenSSL for the same checks, and Go makes none of them.
func TestALeafPassesStrictVerification(t *testing.T) {
	openssl, dir := testkit.Require(t, "openssl", "install the openssl package"), t.TempDir()
	authority, root := newAuthority(t)
	_, stranger := newAuthority(t)
	for _, host := range hosts {
		leaf, err := authority.Leaf(host)
		testkit.Check(t, err)
		file := testkit.Write(t, dir+"/leaf.pem", string(trust.PEM(leaf.Certificate[0])))
		for ca, want := range map[string]bool{root: true, stranger: false} {
			out, err := exec.Command(openssl, "verify", "-x509_strict", "-purpose", "sslserver", "-auth_level", "2",
				"-CAfile", testkit.Write(t, dir+"/ca.pem", ca), file).CombinedOutput()
			if (err == nil) != want {
				t.Errorf("%s: %v, %s; want valid = %t", host, err, out, want)
			}
		}
	}
}

var privateKey = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("made up")}))

func TestReadBundleDropsPrivateKeys(t *testing.T) {
	_, one := newAuthority(t)
	_, two := newAuthority(t)
	for name, c := range map[string]struct{ text, want string }{
		"keys around and between":  {privateKey + one + "a note\n" + privateKey + two + privateKey, one + two},
		"key in an unclosed block": {one + "-----BEGIN CERTIFICATE-----\n" + privateKey + "-----END CERTIFICATE-----\n", one},
		"only a key":               {privateKey, ""},
	} {
		got, err := trust.ReadBundle(testkit.Write(t, t.TempDir()+"/bundle.pem", c.text))
		if err != nil || string(got) != c.want || (trust.Check(got) == nil) != (c.want != "") {
			t.Errorf("%s: got %q, %v, and Check says %v", name, got, err, trust.Check(got))
		}
	}
	if trust.Check(append([]byte(one), trust.PEM([]byte("damaged"))...)) == nil {
		t.Error("Check accepts a damaged certificate")
	}
}

func TestCachedRootsFollowTheBundle(t *testing.T) {
	cache, bundle := t.TempDir(), t.TempDir()+"/bundle.pem"
	t.Setenv("SSL_CERT_FILE", bundle)
	t.Setenv("NODE_EXTRA_CA_CERTS", bundle)
	var want string
	for range 2 {
		authority, root := newAuthority(t)
		want += root
		testkit.Write(t, bundle, privateKey+want)
		roots, err := trust.CachedRoots(cache)
		testkit.Check(t, err)
		for _, name := range []string{trust.MachineRoots, trust.NodeRoots} {
			if got := testkit.Read(t, filepath.Join(roots.Dir, name)); got != want {
				t.Errorf("%s holds %q; want %q", name, got, want)
			}
		}
		if java, err := os.ReadFile(filepath.Join(roots.Dir, trust.JavaRoots)); !bytes.Contains(java, authority.Certificate()) {
			t.Errorf("Java's entries lack the newest root: %v", err)
		}
	}
}
