package keeper

import (
	"bytes"
	"regexp"
	"sync"
)

const replayBytes = 64 << 10

// stale matches what a terminal must not be sent twice: questions, whose answers would
// arrive as typing; and commands to the terminal program, such as bells and the clipboard's.
var stale = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\x1b(\[[0-?]*([nctx]|\$[pwu]|\*y)|\[>[0-9]*q|\[\?[0-9]*[um]|Z|[\]P_][^\x07\x1b]*(\x07|\x1b\\))|[\x05\x07]`)
})

// replay returns what to show of a process's past output to someone who attaches.
func replay(past []byte) []byte {
	if len(past) > replayBytes {
		past = past[len(past)-replayBytes:]
		past = past[bytes.IndexByte(past, '\n')+1:]
	}
	return stale().ReplaceAll(past, nil)
}
