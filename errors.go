package hutch

import (
	"errors"

	"github.com/hutch/hutch/internal/hint"
)

// The reasons that Reason returns. They never change, and more may come.
const (
	ReasonAlreadyCheckedOut = hint.AlreadyCheckedOut // a branch that must move is another worktree's
	ReasonBranchExists      = hint.BranchExists
	ReasonBusy              = hint.Busy     // no slot came free in time
	ReasonExists            = hint.Exists   // a sandbox has that name
	ReasonUnmerged          = hint.Unmerged // a sandbox has work that would be lost
	ReasonConflict          = hint.Conflict
	ReasonFlagged           = hint.Flagged // flagged changes were not approved
	ReasonNotFound          = hint.NotFound
	ReasonPathExists        = hint.PathExists // a file or a name is taken
	ReasonRunning           = hint.Running    // another hutch is using the name
	ReasonUntrusted         = hint.Untrusted  // something needs Trust first
	ReasonTooLarge          = hint.TooLarge
	ReasonNoFile            = hint.NoFile      // nothing is at a path inside
	ReasonDenied            = hint.Denied      // a path is shut, or a server's policy forbids something
	ReasonUnsupported       = hint.Unsupported // the backend cannot do it; the error is also errors.ErrUnsupported
	ReasonStopped           = hint.Stopped     // the sandbox or the run has ended meanwhile
	ReasonUnavailable       = hint.Unavailable // a server's database, replica or cluster does not answer; try again
	ReasonWrongType         = hint.WrongType   // a file is where a folder must be, or the reverse
)

// Reason returns why an error happened, or "", and the files or refs that it concerns.
func Reason(err error) (reason string, paths []string) {
	if reasoned := (*hint.Reasoned)(nil); errors.As(err, &reasoned) {
		return reasoned.Reason, reasoned.Paths
	}
	return "", nil
}

// Hints returns the next steps that an error of this package suggests to a person.
func Hints(err error) []string { return hint.Of(err) }
