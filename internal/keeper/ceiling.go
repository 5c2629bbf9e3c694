package keeper

import (
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/policy"
)

// Ceiling returns the limits that a boost raises a sandbox on this machine to.
func Ceiling(host Host) (policy.Limits, error) {
	settings, err := config.Load(host.ConfigFile())
	if err != nil {
		return policy.Limits{}, err
	}
	return (&plan{host: host}).boosted(settings)
}
