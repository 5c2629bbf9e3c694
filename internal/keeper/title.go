package keeper

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/job"
	"github.com/hutch/hutch/internal/pulse"
)

const (
	titleAfter = 2 * time.Second
	titleBars  = 5
	// A terminal keeps a stack of titles, so that the user's own comes back.
	pushTitle, popTitle = "\x1b[22;0t", "\x1b[23;0t"
)

// showTitle keeps a run's pulse in its terminal's title, and sends a notification when it begins to need its user.
func (l *life) showTitle(j *job.Job, one *process) {
	if !pause(l.running, titleAfter) {
		return
	}
	if settings, _ := config.Load(l.plan.host.ConfigFile()); !settings.Terminal.Title || slices.Contains([]string{"", "dumb", "linux"}, os.Getenv("TERM")) {
		return
	}
	label := filepath.Base(l.plan.args[0])
	if l.plan.named {
		label = l.plan.name
	}
	// Nothing in a name may end the sequence that carries it.
	label = strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) || r == ';' {
			return '?'
		}
		return r
	}, label)
	screen, shown, wasNeeded := j.Console.Screen(), "", false
	for going := true; going; going = pause(l.running, pulseEvery/2) {
		j.Between(func() {
			title, needed, atRest := l.title(one, label)
			if title == shown || !atRest {
				return
			}
			sequence := "\x1b]2;" + title + "\x1b\\"
			if shown == "" {
				sequence = pushTitle + sequence
			}
			if needed && !wasNeeded {
				sequence += notification(label + " needs you")
			}
			_, _ = io.WriteString(screen, sequence)
			shown, wasNeeded = title, needed
		})
	}
	if shown != "" {
		_, _ = io.WriteString(screen, popTitle)
	}
}

func (l *life) title(one *process, label string) (title string, needed, atRest bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if needs := l.needs(); needs > 0 {
		return fmt.Sprintf("🔴 needs you (%d) · %s", needs, label), true, one.attention.AtRest()
	}
	var beats []float64
	for _, point := range l.meter.history.Last(titleBars) {
		beats = append(beats, max(point.CPU, min(float64(point.Output)/10_000, 1)))
	}
	return strings.TrimSpace(pulse.Bars(beats, 1) + " hutch · " + label), false, one.attention.AtRest()
}

// notification uses the one of the two common sequences that the terminal knows. Some know both, and would show two.
func notification(text string) string {
	if os.Getenv("VTE_VERSION") != "" || strings.HasPrefix(os.Getenv("TERM"), "rxvt") || strings.HasPrefix(os.Getenv("TERM"), "foot") {
		return "\x1b]777;notify;hutch;" + text + "\x1b\\"
	}
	return "\x1b]9;hutch: " + text + "\x1b\\"
}
