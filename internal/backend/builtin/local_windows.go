package builtin

import "github.com/hutch/hutch/internal/backend/appcontainer"

// Local returns the backends that need no other program, the best first.
func Local() []Named { return []Named{{"appcontainer", appcontainer.Backend{}}} }
