//go:build !linux

package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/hutch/hutch/internal/link"
)

// noFollow is not needed where there is no /proc.
const noFollow = 0

func isProcessFile(*os.File) bool { return false }

// ownerNames gives none, since there is one account.
func ownerNames() func(fs.FileInfo) (owner, group string) {
	return func(fs.FileInfo) (string, string) { return "", "" }
}

func metadataOf(string) map[string]string { return nil }

func setMetadata(_ *os.File, metadata map[string]string) error {
	if len(metadata) == 0 {
		return nil
	}
	return fmt.Errorf("metadata needs a Linux sandbox: %w", errors.ErrUnsupported)
}

func watchFolder(*link.Channel, link.FileOp, string, describer) error {
	return fmt.Errorf("a watch needs a Linux sandbox: %w", errors.ErrUnsupported)
}

func (*people) as(user string, do func() error) error {
	if user != "" {
		return errOneAccount
	}
	return do()
}
