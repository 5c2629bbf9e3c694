package vault

import (
	"errors"
	"fmt"
	"os"
)

func reachKeychain() error {
	// Without an address the library would launch a bus of its own.
	if _, err := os.Stat(fmt.Sprintf("/run/user/%d/bus", os.Getuid())); err != nil && os.Getenv("DBUS_SESSION_BUS_ADDRESS") == "" {
		return errors.New("there is no session bus")
	}
	return nil
}
