package msb

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Hold is the command of `msb run`, whose machine lasts as long as that does. It first takes back
// the disks that msb has mounted: the options of a second mount, such as discard, would be ignored.
func Hold([]string) error {
	if os.Args[0] != programFile {
		return errors.New("this is not a machine of microsandbox's")
	}
	if err := cmp.Or(unix.Unmount(rootMount, 0), unix.Unmount(dataMount, 0)); err != nil {
		return fmt.Errorf("take the disks from microsandbox: %w", err)
	}
	if err := os.WriteFile(readyFile, nil, 0o600); err != nil {
		return err
	}
	time.Sleep(math.MaxInt64)
	return nil
}
