package hutch

import (
	"cmp"
	"context"

	"github.com/hutch/hutch/internal/policy"
)

// CopyIn copies a file or a folder into a sandbox, as cp -r would. A relative path inside starts at the workspace.
func (c *Client) CopyIn(ctx context.Context, name, hostPath, insidePath string) error {
	return c.sandbox(name).CopyIn(ctx, hostPath, insidePath)
}

// CopyOptions say how to copy out of a sandbox.
type CopyOptions struct {
	// Limit bounds the size. The default is "1GiB".
	Limit string
}

// CopyOut copies one out. Links are copied and never followed, and every .git is left out.
func (c *Client) CopyOut(ctx context.Context, name, insidePath, hostPath string, options CopyOptions) error {
	limit, err := policy.ParseSize(cmp.Or(options.Limit, "1GiB"))
	if err != nil {
		return err
	}
	return c.sandbox(name).CopyOut(ctx, insidePath, hostPath, limit)
}
