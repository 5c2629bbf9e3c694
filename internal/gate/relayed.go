package gate

import (
	"net/http"
	"time"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/relay"
)

// Relay connects to a server on this machine that answers plain HTTP/1.1 in the place of a host's HTTPS.
// Unlike a Service's, each of its requests is judged and recorded.
type Relay func() (relay.Conn, error)

func (c *connection) serveRelayed(verdict policy.Verdict, dial Relay) {
	conn, err := dial()
	if err != nil {
		c.turnAway(c.unreachable(verdict, err))
		return
	}
	defer c.own(conn)()
	c.record(Decision{Kind: KindConnect, Allowed: true, Rule: verdict.Rule})
	c.commit(func() { c.dialled, c.relayed = verdict.Dial, true })
	_ = c.client.SetReadDeadline(time.Now().Add(handshakeTimeout))
	if sniff(c.client, c.to.Port) != protocolTLS {
		refused := c.refusal(KindTLS, verdict.Rule, "only HTTPS may be spoken there", "")
		refused.status = http.StatusBadRequest
		c.turnAway(refused)
		return
	}
	_ = c.client.SetReadDeadline(time.Time{})
	if client := c.open(c.client, "http/1.1"); client != nil {
		c.relayHTTP1(newPeeker(client), newPeeker(conn), true)
	}
}
