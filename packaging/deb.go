package main

import (
	"bytes"
	"crypto/md5"
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/cli"
)

const maintainer = "The hutch maintainers <maintainers@users.noreply.hutch.example>"

var (
	//go:embed debian/control
	control string
	//go:embed debian/copyright
	copyright []byte
	//go:embed debian/lintian-overrides
	overrides []byte
	//go:embed debian/postinst
	postinst []byte
	//go:embed debian/prerm
	prerm []byte
)

// debianVersion sorts as Go's does: a pre-release, such as a commit between tags, comes before its release.
func debianVersion(version string) string {
	return strings.ReplaceAll(strings.Replace(version, "-", "~", 1), "-", ".")
}

// inDebian puts the contents where Debian has such things, and adds what only the .deb has.
func (b *build) inDebian(contents []file) (files []file, err error) {
	profile, err := cli.AppArmorFor("/usr/bin/hutch")
	changes := fmt.Appendf(nil, "hutch (%s) unstable; urgency=medium\n\n  * The changes are in the git log.\n\n -- %s  %s\n", debianVersion(b.version), maintainer, b.date.Format(time.RFC1123Z))
	files = []file{
		plain("usr/share/hutch/apparmor-profile", []byte(profile)), plain("usr/share/lintian/overrides/hutch", overrides),
		plain("usr/share/doc/hutch/copyright", copyright), plain("usr/share/doc/hutch/changelog.gz", gzipped(changes)),
	}
	for _, f := range contents {
		switch f.name = "usr/" + strings.Replace(f.name, "zsh/site-functions", "zsh/vendor-completions", 1); {
		case strings.HasSuffix(f.name, "/LICENSE"):
			continue
		case strings.HasSuffix(f.name, ".service"):
			f = plain("usr/lib/systemd/user/hutchd.service", bytes.ReplaceAll(f.data, []byte("%h/.local/bin/"), []byte("/usr/bin/")))
		case strings.HasSuffix(f.name, ".1"), strings.HasSuffix(f.name, "/NOTICES"):
			f = plain(f.name+".gz", gzipped(f.data))
		}
		files = append(files, f)
	}
	return sorted(files), err
}

// deb writes the format itself, so that a release needs only Go and git.
func (b *build) deb(contents []file) (file, error) {
	files, err := b.inDebian(contents)
	var sums []byte
	kibibytes, version := 0, debianVersion(b.version)
	for _, f := range files {
		sums, kibibytes = fmt.Appendf(sums, "%x  %s\n", md5.Sum(f.data), f.name), kibibytes+(len(f.data)+1023)/1024
	}
	fields := fmt.Appendf(nil, "Package: hutch\nVersion: %s\nArchitecture: %s\nMaintainer: %s\nInstalled-Size: %d\n%s", version, b.arch, maintainer, kibibytes, control)
	head, headErr := tarred(".", []file{plain("control", fields), plain("md5sums", sums), {"postinst", 0o755, postinst}, {"prerm", 0o755, prerm}}, b.date)
	data, dataErr := tarred(".", files, b.date)
	ar := []byte("!<arch>\n")
	for _, member := range []file{plain("debian-binary", []byte("2.0\n")), plain("control.tar.gz", head), plain("data.tar.gz", data)} {
		ar = fmt.Appendf(ar, "%-16s%-12d%-6d%-6d%-8s%-10d`\n%s", member.name, b.date.Unix(), 0, 0, "100644", len(member.data), member.data)
		if len(ar)%2 == 1 {
			ar = append(ar, '\n')
		}
	}
	// The name has no ~, which some download sites would rewrite.
	return plain(fmt.Sprintf("hutch_%s_%s.deb", b.version, b.arch), ar), errors.Join(err, headErr, dataErr)
}
