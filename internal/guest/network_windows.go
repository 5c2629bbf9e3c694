package guest

import "time"

// takePending relies on an accept that finds a connection waiting to end at once.
func (c catcher) takePending() {
	for c.SetDeadline(time.Now().Add(5*time.Millisecond)) == nil && c.takeNext() == nil {
	}
}
