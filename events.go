package hutch

import (
	"context"
	"iter"
	"time"

	"github.com/hutch/hutch/internal/remote"
)

// Event is one decision about a sandbox.
type Event struct {
	Time    time.Time `json:"time"`
	Sandbox string    `json:"sandbox"`
	// Kind is "connect", "tls", "request", "secret", "push", "login", "listen", "browse" or "file". It is "ask" with
	// the wanted rule as the Rule, and "limit" with its name as the Rule. More kinds may come.
	Kind    string `json:"kind"`
	Allowed bool   `json:"allowed"`
	Host    string `json:"host"`
	Port    int    `json:"port"`
	Rule    string `json:"rule"`
	// Reason says why it was refused, or why it failed though it was allowed.
	Reason string `json:"reason,omitempty"`
	// Remedy is the change of flags that would allow it, if one would.
	Remedy string `json:"remedy,omitempty"`
	// Method and Path are a request's, without its query. Path is also a push's ref, or a file, whose Method is "read" or "write".
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`
	// Status is the reply's. Sent and Received count the bytes of the two bodies.
	Status   int   `json:"status,omitempty"`
	Sent     int64 `json:"sent,omitempty"`
	Received int64 `json:"received,omitempty"`
}

// EventFilter picks events.
type EventFilter struct {
	// Sandbox is a name, or "" for every sandbox of the last seven days.
	Sandbox string
	// Denied keeps only refusals.
	Denied bool
	// Follow waits for more events until the context ends.
	Follow bool
}

// Events yields events, oldest first. An error is the last thing that it yields.
func (c *Client) Events(ctx context.Context, filter EventFilter) iter.Seq2[Event, error] {
	if c.server != nil {
		return remote.Stream[Event](ctx, c.server, remote.Call{Route: "GET /events", Query: query("sandbox", filter.Sandbox, "denied", filter.Denied, "follow", filter.Follow), Notify: c.notify})
	}
	const followInterval = 200 * time.Millisecond
	return func(yield func(Event, error) bool) {
		reader, err := c.host.Store.ReadEvents(filter.Sandbox)
		if err != nil {
			yield(Event{}, err)
			return
		}
		for {
			events, err := reader.Next()
			if err != nil {
				yield(Event{}, err)
				return
			}
			for _, event := range events {
				if (!filter.Denied || !event.Allowed) && !yield(Event(event), nil) {
					return
				}
			}
			if !filter.Follow {
				return
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(followInterval):
			}
		}
	}
}
