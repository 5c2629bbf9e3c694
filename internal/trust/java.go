package trust

import (
	"crypto/sha1"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"strconv"
)

// Java reads no PEM, and the variable that would name another store makes it
// print a line at each start. So its own store is replaced, in the JKS format:
// a header, the entries, and a checksum.

func javaEntries(alias string, certificates [][]byte) []byte {
	const trustedCertificate = 2
	be := binary.BigEndian
	text := func(out []byte, s string) []byte { return append(be.AppendUint16(out, uint16(len(s))), s...) }
	var out []byte
	for i, der := range certificates {
		out = text(be.AppendUint32(out, trustedCertificate), alias+strconv.Itoa(i))
		out = text(be.AppendUint64(out, 0), "X.509") // 0 is when it was added
		out = append(be.AppendUint32(out, uint32(len(der))), der...)
	}
	return out
}

// JavaEnds returns what goes before and after the file JavaRoots, to make a
// key store that also trusts the certificates in own.
func (r Roots) JavaEnds(own []byte) (head, tail []byte, err error) {
	const magic, version = 0xfeedfeed, 2
	be := binary.BigEndian
	count, err := os.ReadFile(filepath.Join(r.Dir, javaCount))
	if err != nil {
		return nil, nil, err
	}
	cached, err := strconv.Atoi(string(count))
	if err != nil {
		return nil, nil, err
	}
	certificates := decode(own)
	head = be.AppendUint32(be.AppendUint32(be.AppendUint32(nil, magic), version), uint32(cached+len(certificates)))
	head = append(head, javaEntries("hutch", certificates)...)

	body, err := os.Open(filepath.Join(r.Dir, JavaRoots))
	if err != nil {
		return nil, nil, err
	}
	defer body.Close()
	// The checksum covers Java's standard password in UTF-16, a fixed phrase, and the content.
	sum := sha1.New()
	for _, c := range []byte("changeit") {
		sum.Write([]byte{0, c})
	}
	sum.Write([]byte("Mighty Aphrodite"))
	sum.Write(head)
	_, err = io.Copy(sum, body)
	return head, sum.Sum(nil), err
}
