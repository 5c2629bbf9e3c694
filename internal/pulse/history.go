// Package pulse tells whether a sandbox is at work, or waiting for a person. It keeps rates, never content.
package pulse

import (
	"math"
	"slices"
	"time"
)

// Points is how many a History keeps.
const Points = 512

// Point is about a second of a sandbox's life. Package hutch documents the fields.
type Point struct {
	Time   time.Time `json:"time"`
	CPU    float64   `json:"cpu"`
	Output int64     `json:"output"`
	RSS    int64     `json:"rss"`
	VMS    int64     `json:"vms"`
}

// History is the latest Points, oldest first.
type History []Point

// Add drops the oldest if there is no room.
func (h *History) Add(point Point) {
	if len(*h) == Points {
		*h = slices.Delete(*h, 0, 1)
	}
	*h = append(*h, point)
}

// Last returns a copy of the newest n.
func (h History) Last(n int) History { return slices.Clone(h[len(h)-min(max(n, 0), len(h)):]) }

// Bars draws values against full, or against their own peak if that is higher. Anything above 0 shows.
func Bars(values []float64, full float64) string {
	bars := []rune("▁▂▃▄▅▆▇█")
	peak := slices.Max(append([]float64{full}, values...))
	drawn := make([]rune, len(values))
	for i, value := range values {
		drawn[i] = bars[int(math.Ceil(max(value, 0)/peak*float64(len(bars)-1)))]
	}
	return string(drawn)
}
