//go:build !linux

package guest

import (
	"io/fs"
	"os"
)

// noFollow is not needed where there is no /proc.
const noFollow = 0

func isProcessFile(*os.File) bool { return false }

// ownerNames gives none, since there is one account.
func ownerNames() func(fs.FileInfo) (owner, group string) {
	return func(fs.FileInfo) (string, string) { return "", "" }
}

func (*people) as(user string, do func() error) error {
	if user != "" {
		return errOneAccount
	}
	return do()
}
