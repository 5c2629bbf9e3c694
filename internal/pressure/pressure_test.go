package pressure

import (
	"slices"
	"testing"
)

func TestLevelsRiseAtOnceAndFallLate(t *testing.T) {
	m := Monitor{Thresholds: [3]float64{80, 90, 95}}
	var changes []Level
	m.Subscribe(func(level Level) { changes = append(changes, level) })
	for _, percent := range []float64{79, 80, 79, 76, 96, 91, 89, 86, 89, 84, 89, 75, 79} {
		m.Observe(percent)
	}
	if want := []Level{Warning, Emergency, Critical, Warning, Normal}; !slices.Equal(changes, want) {
		t.Errorf("got %v, want %v", changes, want)
	}
}

func TestInUseIsAPercentage(t *testing.T) {
	if used := InUse(); used <= 0 || used > 100 {
		t.Errorf("got %v", used)
	}
}

func TestTotalIsInBytes(t *testing.T) {
	if total := Total(); total < 64<<20 || total > 1<<50 {
		t.Errorf("got %d", total)
	}
}
