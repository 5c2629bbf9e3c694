package trust

import (
	"bytes"
	"crypto/sha1"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"strconv"

	"github.com/hutch/hutch/internal/hostpath"
)

const maxBundle = 2 << 20

// SystemBundles are where Linux distributions keep their roots.
var SystemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

// BundleVariables point a runtime or a package manager at a whole bundle of roots.
var BundleVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO",
	"CONDA_SSL_VERIFY", "AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "HEX_CACERTS_PATH", "NIX_SSL_CERT_FILE",
}

// ExtraVariables point a runtime at roots to add to those it ships with.
var ExtraVariables = []string{"NODE_EXTRA_CA_CERTS", "DENO_CERT", "CODEX_CA_CERTIFICATE"}

// ReadBundle returns the certificates of a PEM file, still as PEM. Nothing
// else in the file is kept, since a bundle may hold its owner's key.
func ReadBundle(path string) ([]byte, error) {
	data, err := hostpath.ReadFile(path, maxBundle)
	if err != nil {
		return nil, err
	}
	const begin, end = "-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"
	out := make([]byte, 0, len(data)+1)
	for {
		_, rest, begun := bytes.Cut(data, []byte(begin))
		body, rest, ended := bytes.Cut(rest, []byte(end))
		if !begun || !ended {
			return out, nil
		}
		if bytes.IndexByte(body, '-') < 0 {
			out = append(append(append(out, begin...), body...), end+"\n"...)
		}
		data = rest
	}
}

// Check refuses a bundle that holds no certificate, or a damaged one.
func Check(bundle []byte) error {
	certificates := decode(bundle)
	if len(certificates) == 0 {
		return errors.New("it holds no PEM certificate")
	}
	for _, der := range certificates {
		if _, err := x509.ParseCertificate(der); err != nil {
			return err
		}
	}
	return nil
}

// PEM encodes one certificate.
func PEM(der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}) }

func decode(bundle []byte) [][]byte {
	var certificates [][]byte
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		certificates = append(certificates, block.Bytes)
	}
	return certificates
}

// JavaStore converts a bundle to a JKS key store. Java reads no PEM, and the
// variable that would name another store makes it print a line at each start.
func JavaStore(bundle []byte) []byte {
	const magic, version, trustedCertificate = 0xfeedfeed, 2, 2
	be := binary.BigEndian
	text := func(out []byte, s string) []byte { return append(be.AppendUint16(out, uint16(len(s))), s...) }

	certificates := decode(bundle)
	out := make([]byte, 0, len(bundle))
	out = be.AppendUint32(be.AppendUint32(be.AppendUint32(out, magic), version), uint32(len(certificates)))
	for i, der := range certificates {
		out = text(be.AppendUint32(out, trustedCertificate), "root"+strconv.Itoa(i))
		out = text(be.AppendUint64(out, 0), "X.509") // 0 is when it was added
		out = append(be.AppendUint32(out, uint32(len(der))), der...)
	}
	// The format's checksum: Java's standard password in UTF-16, a fixed phrase, the content.
	sum := sha1.New()
	for _, c := range []byte("changeit") {
		sum.Write([]byte{0, c})
	}
	sum.Write([]byte("Mighty Aphrodite"))
	sum.Write(out)
	return sum.Sum(out)
}
