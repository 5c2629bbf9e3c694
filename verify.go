package hutch

import (
	"context"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/verify"
)

// Proof is one action that Verify has tried.
type Proof struct {
	Boundary string `json:"boundary"`
	Action   string `json:"action"`
	// Expected and Got are "succeeds" or "fails", and Got may be "fails for another reason". It is a surprise if they differ.
	Expected string `json:"expected"`
	Got      string `json:"got"`
	// Detail is what a failure said.
	Detail string `json:"detail,omitempty"`
}

// Verify starts sandboxes with a policy, and tries each boundary from both sides, against files and servers of its own.
// An error means that it could not try. The policy holds if no Proof is a surprise.
func (c *Client) Verify(ctx context.Context, p Policy) ([]Proof, error) {
	if c.server != nil {
		return askOfPolicy[[]Proof](ctx, c, "POST /verify", p)
	}
	proofs, err := verify.Run(ctx, c.host, policy.Policy(p), c.notify)
	return convert(proofs, func(p verify.Proof) Proof { return Proof(p) }), err
}
