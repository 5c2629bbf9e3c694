package cli

import (
	"fmt"
	"os"
	"strings"
	"unicode"

	"github.com/hutch/hutch/internal/hint"
)

// appArmorProfile confines nothing. Under Ubuntu's restriction, only a program with a profile that says so may use a user namespace.
const appArmorProfile = `# Lets hutch use user namespaces. Whoever can replace that file can use them too.
abi <abi/4.0>,

profile hutch "%s" flags=(unconfined) {
  userns,
}
`

// AppArmorFor returns the profile for a hutch at that path. It refuses one that AppArmor would read as a pattern or as more rules.
func AppArmorFor(program string) (string, error) {
	if strings.ContainsAny(program, `"\*?[]{}^@#,`) || printable(program) != program || strings.ContainsFunc(program, unicode.IsControl) {
		return "", hint.Wrap(fmt.Errorf("a profile cannot name %q", program), "install hutch at a plain path, such as /usr/local/bin/hutch")
	}
	return fmt.Sprintf(appArmorProfile, program), nil
}

func printAppArmor() error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	profile, err := AppArmorFor(program)
	fmt.Print(profile)
	return err
}
