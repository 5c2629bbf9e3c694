// Package pressure tells how short of memory the machine is, or the cgroup that hutch runs in.
package pressure

// Level is how short.
type Level int

// The levels, in rising order.
const (
	Normal Level = iota
	Warning
	Critical
	Emergency
)

func (l Level) String() string { return [...]string{"normal", "warning", "critical", "emergency"}[l] }

// hysteresis is how many points use must fall below a level's threshold before that level ends.
const hysteresis = 5

// Monitor follows the level. It is not safe for concurrent use.
type Monitor struct {
	// Thresholds are the percentages at which Warning, Critical and Emergency begin.
	Thresholds  [3]float64
	level       Level
	subscribers []func(Level)
}

// Subscribe has notify called at each change of level.
func (m *Monitor) Subscribe(notify func(Level)) { m.subscribers = append(m.subscribers, notify) }

// Observe takes a percentage, as from InUse, and returns the level.
func (m *Monitor) Observe(percent float64) Level {
	level := Normal
	for i, threshold := range m.Thresholds {
		if this := Level(i + 1); percent >= threshold || m.level >= this && percent > threshold-hysteresis {
			level = this
		}
	}
	if level != m.level {
		m.level = level
		for _, notify := range m.subscribers {
			notify(level)
		}
	}
	return level
}
