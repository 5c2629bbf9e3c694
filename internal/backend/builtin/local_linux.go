package builtin

import (
	"github.com/hutch/hutch/internal/backend/landlock"
	"github.com/hutch/hutch/internal/backend/native"
)

// Local returns the backends that need no other program, the best first.
func Local() []Named { return []Named{{"native", native.Backend{}}, {"landlock", landlock.Backend{}}} }
