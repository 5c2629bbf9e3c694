package secret

import (
	"bytes"
	"encoding/binary"
	"slices"
)

const (
	// gram is the length of what is looked up. No pattern is shorter.
	gram = 4
	// minSieved is where a sieve is worth making.
	minSieved = 2 << 10
)

// sieve rules most data out without reading it all: wherever a pattern lies, it covers one gram at a multiple of stride.
type sieve struct {
	patterns, stride int
	// grams has a bit for the hash of each gram of each pattern.
	grams [1 << 10]uint64
}

func hashGram(data []byte) uint32 { return binary.LittleEndian.Uint32(data) * 0x9e3779b1 >> 16 }

func newSieve(patterns Patterns) *sieve {
	s := &sieve{patterns: len(patterns), stride: len(patterns[len(patterns)-1].actual) - gram + 1}
	for _, p := range patterns {
		for i := range len(p.actual) - gram + 1 {
			hash := hashGram(p.actual[i:])
			s.grams[hash/64] |= 1 << (hash % 64)
		}
	}
	return s
}

func (s *Scrubber) mayHold(data []byte) bool {
	if len(s.Patterns) == 0 {
		return false
	}
	if s.sieve == nil || s.sieve.patterns != len(s.Patterns) {
		s.sieve = newSieve(s.Patterns)
	}
	for i := 0; i+gram <= len(data); i += s.sieve.stride {
		if hash := hashGram(data[i:]); s.sieve.grams[hash/64]&(1<<(hash%64)) != 0 &&
			slices.ContainsFunc(s.Patterns, func(p pattern) bool { return bytes.Contains(p.actual, data[i:i+gram]) }) {
			return true
		}
	}
	return false
}
