package mcp

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
)

// maxReviewed is how many changes a form may list. Nobody can approve those that it leaves out.
const maxReviewed = 200

// offer is the merge that the user has last been asked about.
type offer struct {
	token  string
	digest [sha256.Size]byte
}

func (s *server) merge(ctx context.Context, request *sdk.CallToolRequest, _ struct{}) (*sdk.CallToolResult, error) {
	if err := s.prepare(ctx); err != nil {
		return nil, err
	}
	if !s.inUse.TryLock() {
		return nil, refuse("merge once they have ended", "other calls are using the sandbox")
	}
	defer s.inUse.Unlock()

	if value, asked := answerTo(request); asked {
		offered := s.offer
		if s.offer = (offer{}); value != true {
			return text("the user did not approve, so nothing is merged"), nil
		}
		if offered.token == "" || offered.token != request.Params.RequestState {
			return nil, refuse("call merge again", "that answer is not to the last question")
		}
		return s.mergeExactly(ctx, offered.digest)
	}

	d, err := s.changes(ctx)
	if err != nil || isEmpty(d) {
		return text(nothingChanged), err
	}
	lines := summary(d, func(words string) string { return fmt.Sprintf("%.300q", words) })
	approved := s.AutoMerge && len(d.Flags) == 0
	switch {
	case approved:
	case !canAsk(request):
		return nil, refuse(s.userMerges(), "a merge needs the user's approval, and this client cannot ask for it")
	case len(lines) > maxReviewed:
		return nil, refuse(s.userMerges(), "%d changes are too many to approve in a form", len(lines))
	}
	if hasBinary(d) {
		if err := s.client.Stop(ctx, s.Sandbox); err != nil {
			return nil, err
		}
	}
	digest, err := s.digest(ctx, d)
	if err != nil {
		return nil, err
	}
	if approved {
		return s.mergeExactly(ctx, digest)
	}
	s.offer = offer{rand.Text(), digest}
	return ask(fmt.Sprintf("hutch: merge these changes into %s?\n\n%s\n\n`hutch diff %s` shows every line.", d.Project, strings.Join(lines, "\n"), hint.ShellWord(s.Sandbox)),
		map[string]any{"type": "boolean", "title": "Merge", "default": false}, s.offer.token), nil
}

func (s *server) userMerges() string {
	return fmt.Sprintf("the user can read them with `hutch diff %s`, and then run `hutch stop %[1]s && hutch merge %[1]s`", hint.ShellWord(s.Sandbox))
}

func hasBinary(d hutch.Diff) bool {
	return slices.ContainsFunc(d.Files, func(file hutch.FileChange) bool { return file.Binary })
}

// digest stands for the changes. A patch has only a short hash of a binary file, which could be forged,
// so a sandbox with one must also not have run in between.
func (s *server) digest(ctx context.Context, d hutch.Diff) (_ [sha256.Size]byte, err error) {
	var stats hutch.Stats
	if hasBinary(d) {
		stats, err = s.client.Stats(ctx, s.Sandbox)
	}
	return sha256.Sum256(fmt.Appendf(nil, "%#v %#v %q %q %s %d", d.Files, d.Commits, d.Flags, d.Patch, stats.State, stats.Changed.UnixNano())), err
}

func (s *server) mergeExactly(ctx context.Context, approved [sha256.Size]byte) (*sdk.CallToolResult, error) {
	// First, so that no process changes the copy once it has been compared.
	if err := s.client.Stop(ctx, s.Sandbox); err != nil {
		return nil, err
	}
	d, err := s.changes(ctx)
	if err != nil {
		return nil, err
	}
	if now, err := s.digest(ctx, d); err != nil {
		return nil, err
	} else if now != approved {
		return nil, refuse("its processes have been ended; call merge again", "the copy has changed since it was approved, so nothing is merged")
	}
	merged, err := s.client.Merge(ctx, s.Sandbox, hutch.MergeOptions{Approve: func(flags []hutch.Flag) bool { return slices.Equal(flags, d.Flags) }})
	outcome := fmt.Sprintf("merged %s and %s; the sandbox goes on in a fresh copy", hint.Count(merged.Files, "file"), hint.Count(merged.Commits, "commit"))
	if err != nil {
		outcome = spell(err)
	} else if len(merged.Notices) == 0 {
		return text(outcome), nil
	}
	// Conflicts and notices name files.
	result, showErr := s.show(ctx, strings.Join(append([]string{outcome}, merged.Notices...), "\n"), maxError)
	if showErr != nil {
		result = text(outcome)
		if err != nil {
			result = text("the merge failed; " + s.userMerges())
		}
	}
	result.IsError = err != nil
	return result, nil
}
