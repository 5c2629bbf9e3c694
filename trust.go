package hutch

import (
	"context"
	"errors"

	"github.com/hutch/hutch/internal/keeper"
)

// Review is what trusting a project would approve. Its text may come from a sandbox.
type Review struct {
	// File is its hutch.toml, which may not exist.
	File   string `json:"file"`
	Exists bool   `json:"exists"`
	// Trusted means that all of this is approved already.
	Trusted bool `json:"trusted"`
	// Grants need trust. Restrictions hold without.
	Grants       []Setting `json:"grants"`
	Restrictions []Setting `json:"restrictions"`
	// Added and Dropped compare it with the version that was last trusted, if one was. They also
	// cover the user's config.toml, if a sandbox has been able to write that.
	Added   []Setting `json:"added"`
	Dropped []Setting `json:"dropped"`
	// Remotes are the URLs that a Policy's Push and GitHub would use the user's login for.
	Remotes []string `json:"remotes"`

	reviewed *keeper.Review
}

// Review reads the project in dir, or in the current folder, and changes nothing.
func (c *Client) Review(ctx context.Context, dir string) (Review, error) {
	r, err := keeper.ReviewProject(ctx, c.host, dir)
	if err != nil {
		return Review{}, err
	}
	return Review{
		File: r.File, Exists: r.Exists, Trusted: r.Approved, Grants: settings(r.Grants), Restrictions: settings(r.Restrictions),
		Added: settings(r.New), Dropped: settings(r.Dropped), Remotes: append([]string{}, r.Remotes...), reviewed: &r,
	}, nil
}

// Trust approves just what a Review showed. After that, a start fails with ReasonUntrusted if the file changes or goes.
func (c *Client) Trust(ctx context.Context, r Review) error {
	if r.reviewed == nil {
		return errors.New("this Review is not from Client.Review")
	}
	return r.reviewed.Approve(c.host)
}
