package builtin

import "github.com/hutch/hutch/internal/backend/seatbelt"

// Local returns the backends that need no other program, the best first.
func Local() []Named { return []Named{{"seatbelt", seatbelt.Backend{}}} }
