package guest

import (
	"errors"
	"io/fs"
	"runtime"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/link"
)

const (
	statusNotExecutable = 126
	statusNotFound      = 127
	statusSignalBase    = 128
)

// exec runs one command to its end. An error means that the guest failed, not the command.
func (g *guest) exec(channel *link.Channel, frame link.Frame) error {
	var request link.Exec
	if err := frame.Decode(&request); err != nil {
		return err
	}
	if request.Adopt {
		return g.adopt(channel, request.Mark)
	}
	if len(request.Args) == 0 {
		return errors.New("no command")
	}
	return g.run(channel, request)
}

func isVariable(key, name string) bool {
	return key == name || runtime.GOOS == "windows" && strings.EqualFold(key, name)
}

func variable(env []string, name string) (value string) {
	for _, entry := range env {
		if key, rest, found := strings.Cut(entry, "="); found && isVariable(key, name) {
			value = rest
		}
	}
	return value
}

func setVariable(env []string, name, value string) []string {
	return append(slices.DeleteFunc(env, func(entry string) bool {
		key, _, found := strings.Cut(entry, "=")
		return found && isVariable(key, name)
	}), name+"="+value)
}

// control applies the keeper's frames to a running process.
func (g *guest) control(channel *link.Channel, p *process, streams *streams) {
	// One input at a time, written aside, so that a full stdin never delays a signal.
	input := make(chan []byte, 1)
	defer close(input)
	go func() {
		for data := range input {
			if streams.feed(data) == nil {
				_ = channel.SendBytes(link.TypeInputTaken, nil)
			}
		}
	}()
	for {
		frame, err := channel.Receive()
		if err != nil {
			return
		}
		switch frame.Type {
		case link.TypeInput:
			input <- frame.Payload
		case link.TypeSignal:
			var signal link.Signal
			if frame.Decode(&signal) == nil {
				g.children.signal(p, signalOf(signal.Number), signal.Group)
			}
		case link.TypeResize:
			var size link.WindowSize
			if frame.Decode(&size) == nil {
				streams.resize(size)
			}
		case link.TypeCloseOutput:
			if len(frame.Payload) == 1 {
				streams.closeOutput(link.Type(frame.Payload[0]))
			}
		}
	}
}

var (
	errNotOnPath  = errors.New("command not found")
	errOneAccount = errors.New("this sandbox has only one account")
)

func failureToStart(name string, err error) link.Exit {
	status := statusNotExecutable
	if errors.Is(err, errNotOnPath) || errors.Is(err, fs.ErrNotExist) {
		status = statusNotFound
	}
	return link.Exit{Status: status, Failure: name + ": " + err.Error()}
}
