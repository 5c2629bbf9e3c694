package trust

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"

	"github.com/hutch/hutch/internal/hostpath"
)

const maxBundle = 2 << 20

// SystemBundles are where Linux distributions and macOS keep their roots.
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
