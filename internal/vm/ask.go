package vm

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"time"
)

const (
	askPatience  = 10 * time.Second
	mostAnswered = 1 << 20
)

// Ask returns what a monitor's program prints about itself.
func Ask(ctx context.Context, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	var answer boundedText
	var complaint Tail
	command := exec.CommandContext(ctx, program, args...)
	command.Env, command.Dir, command.Stdout, command.Stderr, command.WaitDelay = []string{}, "/", &answer, &complaint, time.Second
	if err := command.Run(); err != nil {
		return "", withWords(fmt.Errorf("run %s %s: %w", program, args[0], cmp.Or(ctx.Err(), err)), complaint.String())
	}
	return string(answer), nil
}

func withWords(err error, words string) error {
	if words == "" {
		return err
	}
	return fmt.Errorf("%w: %s", err, words)
}

// boundedText drops what is over mostAnswered.
type boundedText []byte

func (b *boundedText) Write(data []byte) (int, error) {
	*b = append(*b, data[:min(len(data), mostAnswered-len(*b))]...)
	return len(data), nil
}
