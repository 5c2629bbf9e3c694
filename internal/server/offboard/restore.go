package offboard

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/crash"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/store"
)

// handOver gives the successor the next sandbox of the backup.
func (c Clerk) handOver(ctx context.Context, h team.Handover) (team.Handover, error) {
	if h.Successor == "" {
		h.Step = team.Done
		return h, nil
	}
	desk, err := c.Desk(ctx, h.Successor)
	if err != nil {
		return h, err
	}
	m, err := c.readManifest(h)
	if err != nil || h.Restored >= len(m.Sandboxes) {
		h.Step, err = team.Done, excuse(ctx, &h, err)
		return h, err
	}
	s := m.Sandboxes[h.Restored]
	h.Restored++
	// The number and the id keep it apart from every other, the successor's own too.
	person, _, _ := strings.Cut(m.Member, "@")
	name := fmt.Sprintf("%.12s-%.30s-%.4s%d", person, s.Name, h.ID, h.Restored)
	// It is a request of the successor's desk, which their own offboarding would end and wait for.
	err = excuse(ctx, &h, about(s.Name, desk.Attend(ctx, func(ctx context.Context) error { return restore(ctx, desk, name, s, c.folder(h)) })))
	return h, err
}

// restore gives it the policy of any new sandbox of the successor's, and nothing of the leaver's.
func restore(ctx context.Context, desk *hub.Hub, name string, s saved, folder string) error {
	for _, v := range s.Volumes {
		if err := v.read(folder, nil); err != nil {
			return err
		}
	}
	whole, err := desk.Rules().Whole(ctx, name, hutch.Policy{Workspace: string(policy.Private), Backend: s.Backend}, "")
	if err != nil { // its backend may no longer be allowed, or its image be gone
		whole, err = desk.Rules().Whole(ctx, name, hutch.Policy{Workspace: string(policy.Private)}, "")
	}
	if err == nil {
		err = desk.Make(ctx, name, whole, hutch.CreateOptions{IfMissing: true})
	}
	for i := 0; err == nil && i < len(s.Volumes); i++ {
		crash.Point()
		err = s.Volumes[i].read(folder, func(content io.Reader) error {
			return desk.Sandbox(name).Unpack(ctx, s.Volumes[i].Path, ".", func(inside io.Writer) error {
				_, err := io.Copy(inside, content)
				return err
			})
		})
	}
	if err == nil {
		_, err = desk.Client.Files(name).Write(ctx, noteFile, strings.NewReader(s.note()), hutch.WriteOptions{})
	}
	if err != nil {
		return err
	}
	return cmp.Or(desk.Sandbox(name).Impose(ctx, "it was handed over; see "+noteFile, func(*store.Spec, *store.State) {}), desk.Mirror(ctx, name))
}

const noteFile = "~/HANDOVER.txt"

// note keeps a successor from committing what the backup has changed.
func (s saved) note() string {
	text := fmt.Sprintf("This is the sandbox %q of somebody who has left, without their secrets. Check `git status` before you commit.\n", s.Name)
	for _, v := range s.Volumes {
		for _, name := range v.LeftOut {
			text += fmt.Sprintf("left out: %q\n", v.Path+"/"+name)
		}
		for _, name := range v.Masked {
			text += fmt.Sprintf("masked: %q\n", v.Path+"/"+name)
		}
	}
	return text
}
