package keeper

import (
	"os"
	"runtime"
	"sync"
)

// OneProcessor is the variable that a resident starts with. It then idles in a tenth less memory, and answers sooner.
const OneProcessor = processorsVariable + "=1"

const processorsVariable = "GOMAXPROCS"

// keepProcessorsToSelf spares the programs that a resident runs.
func keepProcessorsToSelf() { os.Unsetenv(processorsVariable) }

// useAllProcessors is for a resident that begins to carry bytes. A run's process is its caller's, and is left as it is.
var useAllProcessors = sync.OnceFunc(runtime.SetDefaultGOMAXPROCS)

func (s *sandbox) expectTraffic() {
	if s.resident {
		useAllProcessors()
	}
}
