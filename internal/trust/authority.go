// Package trust makes a sandbox's certificate authority, and the trust stores
// that make programs inside accept it.
package trust

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/policy"
)

const (
	authorityLife = 10 * 365 * 24 * time.Hour
	leafLife      = 7 * 24 * time.Hour
	clockSkew     = time.Hour
	maxLeaves     = 1024
	maxCommonName = 64
)

// Authority signs the gate's certificates for one sandbox. Its key is written only beside the memory of a sleeping machine, whose processes trust it.
type Authority struct {
	key      *ecdsa.PrivateKey
	template *x509.Certificate
	der      []byte

	mu     sync.Mutex
	leaves map[policy.Host]*tls.Certificate
}

// NewAuthority makes a new key and its certificate.
func NewAuthority() (*Authority, error) {
	// A name of its own, so that nested sandboxes' authorities are not confused.
	key, template, err := newTemplate("hutch sandbox CA "+rand.Text()[:8], authorityLife)
	if err != nil {
		return nil, err
	}
	template.IsCA, template.MaxPathLenZero = true, true
	template.KeyUsage = x509.KeyUsageCertSign | x509.KeyUsageCRLSign
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	return &Authority{key: key, template: template, der: der, leaves: map[policy.Host]*tls.Certificate{}}, err
}

// Export returns its certificate and its key, for ImportAuthority.
func (a *Authority) Export() []byte {
	key, _ := x509.MarshalECPrivateKey(a.key)
	return append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.der}), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: key})...)
}

// ImportAuthority undoes Export.
func ImportAuthority(exported []byte) (*Authority, error) {
	pair, err := tls.X509KeyPair(exported, exported)
	key, is := pair.PrivateKey.(*ecdsa.PrivateKey)
	if err != nil || !is {
		return nil, cmp.Or(err, errors.New("it has another kind of key"))
	}
	return &Authority{key: key, template: pair.Leaf, der: pair.Certificate[0], leaves: map[policy.Host]*tls.Certificate{}}, nil
}

// Certificate returns the authority's own certificate, in DER.
func (a *Authority) Certificate() []byte { return a.der }

// Leaf returns a server certificate for host, with all that strict verifiers ask for.
func (a *Authority) Leaf(host policy.Host) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if known := a.leaves[host]; known != nil && time.Until(known.Leaf.NotAfter) > leafLife/2 {
		return known, nil
	}
	key, template, err := newTemplate(string(host), leafLife)
	if err != nil {
		return nil, err
	}
	template.KeyUsage = x509.KeyUsageDigitalSignature
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	if addr, isAddr := host.Addr(); isAddr {
		template.IPAddresses = []net.IP{addr.AsSlice()}
	} else {
		template.DNSNames = []string{string(host)}
	}
	if host == policy.Localhost {
		template.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.template, &key.PublicKey, a.key)
	if err != nil {
		return nil, err
	}
	if len(a.leaves) >= maxLeaves {
		clear(a.leaves)
	}
	a.leaves[host] = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: template}
	return a.leaves[host], nil
}

func newTemplate(name string, life time.Duration) (*ecdsa.PrivateKey, *x509.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	public, err := key.PublicKey.Bytes()
	if err != nil {
		return nil, nil, err
	}
	keyID, subject := sha256.Sum256(public), pkix.Name{Organization: []string{"hutch"}}
	if len(name) <= maxCommonName {
		subject.CommonName = name
	}
	return key, &x509.Certificate{
		Subject: subject, SubjectKeyId: keyID[:20], BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-clockSkew), NotAfter: time.Now().Add(life),
	}, nil
}
