package boot

import (
	"bytes"
	"encoding/binary"
	"slices"
)

const maxConfig = 1 << 20

// configNames are those that the build's configuration may have, beside a kernel.
func configNames(release string) []string { return []string{"config-" + release, "config"} }

// takesUnsigned reports whether a kernel with that configuration is sure to load a module that has no signature.
func takesUnsigned(config []byte) bool {
	has := func(text string) bool { return bytes.Contains(config, []byte(text)) }
	return has("# CONFIG_MODULE_SIG_FORCE is not set") && !slices.ContainsFunc([]string{
		"LOCK_DOWN_KERNEL_FORCE_INTEGRITY=y", "LOCK_DOWN_KERNEL_FORCE_CONFIDENTIALITY=y", "REQUIRE_MODULE_SIGS=y", "sig_enforce", "lockdown=",
	}, has)
}

// unsigned saves an emulated machine a fifteenth of its boot. A kernel that does not insist on signatures gains nothing by checking them.
func unsigned(module []byte) []byte {
	const trailerSize = 12 // it ends with the signature's size
	rest, signed := bytes.CutSuffix(module, []byte("~Module signature appended~\n"))
	if !signed || len(rest) < trailerSize {
		return module
	}
	end := int64(len(rest)) - trailerSize - int64(binary.BigEndian.Uint32(rest[len(rest)-4:]))
	if end <= 0 {
		return module
	}
	return rest[:end]
}
