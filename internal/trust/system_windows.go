package trust

import (
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/windows"
)

// hostBundles has none: here any user may make \etc.
func hostBundles() []string { return nil }

// storedRoots returns, as PEM, the roots of the user and the machine that have not been distrusted.
// Windows fetches some roots only when one of its own programs first needs them.
func storedRoots() []byte {
	distrusted := certificatesIn("Disallowed")
	roots := slices.DeleteFunc(certificatesIn("ROOT"), func(root string) bool { return slices.Contains(distrusted, root) })
	slices.Sort(roots)
	return []byte(strings.Join(slices.Compact(roots), ""))
}

func certificatesIn(name string) (certificates []string) {
	store, err := windows.CertOpenSystemStore(0, windows.StringToUTF16Ptr(name))
	if err != nil {
		return nil
	}
	defer windows.CertCloseStore(store, 0) //nolint:errcheck // it was only read
	// Each call frees the certificate before.
	for next, _ := windows.CertEnumCertificatesInStore(store, nil); next != nil; next, _ = windows.CertEnumCertificatesInStore(store, next) {
		if next.EncodingType&windows.X509_ASN_ENCODING != 0 {
			certificates = append(certificates, string(PEM(unsafe.Slice(next.EncodedCert, next.Length))))
		}
	}
	return certificates
}
