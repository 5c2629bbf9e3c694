package share

import (
	"errors"
	"fmt"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

const mostRegions = 8

var errOutside = errors.New("an address is outside the guest's memory")

// region is a part of the guest's memory. The monitor gives the rings by its own addresses, and the guest its buffers by the guest's.
type region struct {
	guestAt, monitorAt uint64
	bytes, mapping     []byte
}

// memory can change at any moment, so whatever is checked must have been copied out first.
type memory []region

func mapMemory(m *message) (mapped memory, err error) {
	if count := m.u64() & 0xffff_ffff; count > mostRegions || int(count) != len(m.fds) {
		return nil, errors.New("each region of memory needs a descriptor")
	}
	for _, fd := range m.fds {
		guestAt, size, monitorAt, offset := m.u64(), m.u64(), m.u64(), m.u64()
		var info unix.Stat_t
		if unix.Fstat(fd, &info) != nil || offset > uint64(info.Size) || size > uint64(info.Size)-offset {
			return mapped, errors.New("a region of memory is larger than its file")
		}
		mapping, err := unix.Mmap(fd, 0, int(offset+size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_NORESERVE)
		if err != nil {
			return mapped, fmt.Errorf("map the guest's memory: %w", err)
		}
		mapped = append(mapped, region{guestAt, monitorAt, mapping[offset:], mapping})
	}
	return mapped, nil
}

func (m memory) unmap() {
	for _, r := range m {
		_ = unix.Munmap(r.mapping)
	}
}

// ring returns nil unless all of it is in one region.
func (m memory) ring(monitorAt, size uint64) []byte {
	for _, r := range m {
		if offset := monitorAt - r.monitorAt; offset < uint64(len(r.bytes)) && size <= uint64(len(r.bytes))-offset {
			return r.bytes[offset : offset+size]
		}
	}
	return nil
}

// appendBuffer adds one piece for each region that the buffer is in.
func (m memory) appendBuffer(pieces [][]byte, guestAt, size uint64) ([][]byte, error) {
	for range len(m) {
		for _, r := range m {
			if offset := guestAt - r.guestAt; size > 0 && offset < uint64(len(r.bytes)) {
				n := min(size, uint64(len(r.bytes))-offset)
				pieces, guestAt, size = append(pieces, r.bytes[offset:offset+n]), guestAt+n, size-n
			}
		}
	}
	if size > 0 {
		return nil, errOutside
	}
	return pieces, nil
}

// touching turns a fault into an error: the monitor can cut the memory's file short, and its disk can be full.
func touching(work func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		failure := recover()
		if _, isFault := failure.(interface{ Addr() uintptr }); isFault {
			err = errors.New("the guest's memory has gone")
		} else if failure != nil {
			panic(failure)
		}
	}()
	return work()
}
