package push

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

const (
	flush = "0000"
	// maxPayload is what one packet of git's may hold.
	maxPayload = 65516
	maxUpdates = 1000
	// maxAdvertisement has room for about half a million refs.
	maxAdvertisement = 64 << 20
)

// readPacket returns nil for a flush.
func readPacket(from io.Reader) ([]byte, error) {
	var digits [4]byte
	if _, err := io.ReadFull(from, digits[:]); err != nil {
		return nil, err
	}
	size, err := strconv.ParseUint(string(digits[:]), 16, 16)
	switch {
	case err == nil && size == 0:
		return nil, nil
	case err != nil || size <= 4 || size-4 > maxPayload:
		return nil, errors.New("it is not git's protocol")
	}
	payload := make([]byte, size-4)
	_, err = io.ReadFull(from, payload)
	return payload, err
}

func packet(payload string) string { return fmt.Sprintf("%04x%s", len(payload)+4, payload) }

// readAdvertisement returns a receive-pack's refs, and asks for packs that stand alone, whose commits can be read here.
func readAdvertisement(from io.Reader) ([]byte, error) {
	var out []byte
	for heading := false; len(out) < maxAdvertisement; {
		line, err := readPacket(from)
		switch {
		case err != nil:
			return nil, err
		case line == nil && !heading:
			return append(out, flush...), nil
		case line == nil:
			out, heading = append(out, flush...), false
			continue
		case bytes.HasPrefix(line, []byte("ERR ")):
			return append(out, packet(string(line))...), nil
		case bytes.IndexByte(line, 0) >= 0 && len(line) < maxPayload/2:
			line = append(bytes.TrimSuffix(line, []byte("\n")), " no-thin\n"...)
		}
		out, heading = append(out, packet(string(line))...), bytes.HasPrefix(line, []byte("# service="))
	}
	return nil, errors.New("the remote lists too many refs")
}

// update asks to move one ref.
type update struct{ old, new, ref string }

func isNone(id string) bool { return strings.Trim(id, "0") == "" }

func isID(text string) bool {
	return (len(text) == 40 || len(text) == 64) && strings.Trim(text, "0123456789abcdef") == ""
}

// commands are what comes before a push's pack.
type commands struct {
	shallow      []string
	updates      []update
	capabilities []string
}

func readCommands(from io.Reader) (c commands, err error) {
	for len(c.updates) <= maxUpdates && len(c.shallow) <= 100*maxUpdates {
		payload, err := readPacket(from)
		if err != nil || payload == nil {
			return c, err
		}
		line, capabilities, _ := strings.Cut(strings.TrimSuffix(string(payload), "\n"), "\x00")
		switch words := strings.Split(line, " "); {
		case line == "push-cert":
			return c, errors.New("a signed push cannot be checked; use --no-signed")
		case len(words) == 2 && words[0] == "shallow" && isID(words[1]):
			c.shallow = append(c.shallow, words[1])
		case len(words) == 3 && isID(words[0]) && isID(words[1]) && len(words[0]) == len(words[1]) && validRef(words[2]):
			if c.updates = append(c.updates, update{words[0], words[1], words[2]}); len(c.updates) == 1 {
				c.capabilities = strings.Fields(capabilities[:min(len(capabilities), 1024)])
			}
		default:
			return c, errors.New("it holds something other than updates of refs")
		}
	}
	return c, fmt.Errorf("it updates over %d refs", maxUpdates)
}

func (c commands) has(capability string) bool { return slices.Contains(c.capabilities, capability) }

// knownCapabilities change only how the outcome is told, or name the client.
var knownCapabilities = strings.Fields("report-status report-status-v2 side-band-64k quiet atomic object-format agent session-id")

// bytes spells them afresh, so that the remote reads just what was judged.
func (c commands) bytes() []byte {
	var out []byte
	for _, id := range c.shallow {
		out = append(out, packet("shallow "+id+"\n")...)
	}
	capabilities := slices.DeleteFunc(slices.Clone(c.capabilities), func(word string) bool {
		name, _, _ := strings.Cut(word, "=")
		return !slices.Contains(knownCapabilities, name) || strings.Contains(word, "\x00")
	})
	for i, u := range c.updates {
		line := u.old + " " + u.new + " " + u.ref
		if i == 0 {
			line += "\x00 " + strings.Join(capabilities, " ")
		}
		out = append(out, packet(line)...)
	}
	return append(out, flush...)
}

// refusal is the answer of a remote that takes no update. reasons has one for each.
func (c commands) refusal(message string, reasons []string) []byte {
	report := packet("unpack ok\n")
	for i, u := range c.updates {
		report += packet("ng " + u.ref + " " + reasons[i] + "\n")
	}
	if report += flush; !c.has("side-band-64k") {
		return []byte(report)
	}
	var out []byte
	for _, band := range []struct{ number, text string }{{"\x02", message}, {"\x01", report}} {
		for piece := range slices.Chunk([]byte(band.text), maxPayload-1) {
			out = append(out, packet(band.number+string(piece))...)
		}
	}
	return append(out, flush...)
}
