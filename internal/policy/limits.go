package policy

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/hint"
)

// Limits are a Policy's, as numbers. 0 means none. Package hutch documents the fields.
type Limits struct {
	CPUs   float64 `json:"cpus"`
	Memory int64   `json:"memory"`
	Disk   int64   `json:"disk"`
	Pids   int64   `json:"pids"`

	CPUSeconds   int64 `json:"cpu_seconds,omitempty"`
	AddressSpace int64 `json:"address_space,omitempty"`
	OpenFiles    int64 `json:"open_files,omitempty"`
	FileSize     int64 `json:"file_size,omitempty"`
}

// CrowdPids is the usual --pids of sandboxes that come in numbers: a plan's tasks, and a server's.
const CrowdPids = "512"

// DefaultLimits fit a machine with this many cores, and bytes of memory and of free disk.
func DefaultLimits(cores int, memory, disk int64) Limits {
	return Limits{CPUs: min(4, float64(cores)), Memory: min(8<<30, memory/4*3), Disk: min(30<<30, max(disk/10*9, 1<<30)), Pids: 4096}
}

// Limits reads the limits that p sets, and takes the rest from defaults.
func (p Policy) Limits(defaults Limits) (Limits, error) {
	l := defaults
	if p.CPUs != "" {
		var err error
		if l.CPUs, err = strconv.ParseFloat(p.CPUs, 64); err != nil || math.IsNaN(l.CPUs) || l.CPUs < 0.01 || l.CPUs > 4096 {
			return l, hint.Wrap(fmt.Errorf("--cpus: %.40q is not a number of cores", p.CPUs), "write it like 2 or 0.5")
		}
	}
	for _, limit := range []struct {
		flag, text string
		parse      func(string) (int64, error)
		least      string
		into       *int64
	}{
		{"--memory", p.Memory, ParseSize, "8m", &l.Memory},
		{"--disk", p.Disk, ParseSize, "1m", &l.Disk},
		{"--pids", p.Pids, parseCount, "2", &l.Pids},
		{"--cpu-time", p.CPUTime, parseSeconds, "1s", &l.CPUSeconds},
		{"--address-space", p.AddressSpace, ParseSize, "8m", &l.AddressSpace},
		{"--open-files", p.OpenFiles, parseCount, "8", &l.OpenFiles},
		{"--file-size", p.FileSize, ParseSize, "1", &l.FileSize},
	} {
		if limit.text == "" {
			continue
		}
		value, err := limit.parse(limit.text)
		if least, _ := limit.parse(limit.least); err == nil && value < least {
			err = hint.Wrap(fmt.Errorf("%s is too little to run anything", limit.text), "give it at least "+limit.least)
		}
		if err != nil {
			return l, fmt.Errorf("%s: %w", limit.flag, err)
		}
		*limit.into = value
	}
	return l, nil
}

// Raised returns the higher of l and ceiling, for the limits on a whole sandbox.
func (l Limits) Raised(ceiling Limits) Limits {
	l.CPUs, l.Memory, l.Disk, l.Pids = max(l.CPUs, ceiling.CPUs), max(l.Memory, ceiling.Memory), max(l.Disk, ceiling.Disk), max(l.Pids, ceiling.Pids)
	return l
}

func parseCount(text string) (int64, error) {
	const most = 4_000_000 // about what Linux allows of pids
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n > most {
		return 0, hint.Wrap(fmt.Errorf("%.40q is not a whole number up to %d", text, most), "write it like 512")
	}
	return n, nil
}

func parseSeconds(text string) (int64, error) {
	span, err := time.ParseDuration(text)
	if err != nil {
		return 0, hint.Wrap(fmt.Errorf("%.40q is not a length of time", text), "write it like 90s or 15m")
	}
	return int64(span / time.Second), nil
}

// Port is one -p. A Host of 0 stands for any that is free.
type Port struct {
	Host   uint16 `json:"host"`
	Inside uint16 `json:"inside"`
}

// AutoPorts is the -p that publishes whatever starts listening.
const AutoPorts = "auto"

// ParsePort reads PORT or HOSTPORT:PORT.
func ParsePort(text string) (Port, error) {
	host, inside, mapped := strings.Cut(text, ":")
	if !mapped {
		inside = host
	}
	from, hostErr := strconv.ParseUint(host, 10, 16)
	to, insideErr := strconv.ParseUint(inside, 10, 16)
	if hostErr != nil || insideErr != nil || to == 0 {
		return Port{}, hint.Wrap(fmt.Errorf("-p: %.40q names no port", text), "write -p 3000, -p 8080:3000, -p 0:3000 for any free port, or -p auto; they listen on the loopback")
	}
	return Port{uint16(from), uint16(to)}, nil
}
