package verify

import (
	"fmt"
	"os"
)

func readEnvironment(pid int) error {
	_, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	return err
}
