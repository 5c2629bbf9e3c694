package winjob

import (
	"os"
	"strconv"
	"strings"
	"unicode/utf16"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/link"
)

// maxText bounds what is read of a process, in characters. The process can put anything there.
const maxText = 1 << 18

// Args implements procs.System.
func (j *Job) Args(pid int) []string {
	var parameters windows.RTL_USER_PROCESS_PARAMETERS
	line := j.peek(pid, unsafe.Offsetof(parameters.CommandLine)+unsafe.Offsetof(parameters.CommandLine.Buffer), "\x00")
	if args, _ := windows.DecomposeCommandLine(line); len(args) > 0 {
		return args
	}
	return []string{""}
}

// Mark implements procs.System. The mark is in the environment, which a process hands down.
func (j *Job) Mark(pid int) int64 {
	for variable := range strings.SplitSeq(j.peek(pid, unsafe.Offsetof(windows.RTL_USER_PROCESS_PARAMETERS{}.Environment), "\x00\x00"), "\x00") {
		if value, found := strings.CutPrefix(variable, link.MarkVariable+"="); found {
			mark, _ := strconv.ParseInt(value, 10, 64)
			return mark
		}
	}
	return 0
}

// peek follows the pointer at an offset in a process's parameters, and returns the text there up to end.
func (j *Job) peek(pid int, offset uintptr, end string) string {
	j.mu.Lock()
	process, found := j.open(pid, windows.PROCESS_VM_READ)
	j.mu.Unlock()
	if !found {
		return ""
	}
	defer windows.Close(process)
	// A PROCESS_BASIC_INFORMATION. The one in x/sys has the other process's address as a pointer of ours.
	var basic struct{ _, block, _, _, _, _ uintptr }
	if windows.NtQueryInformationProcess(process, windows.ProcessBasicInformation, unsafe.Pointer(&basic), uint32(unsafe.Sizeof(basic)), nil) != nil {
		return ""
	}
	at := basic.block
	for _, field := range []uintptr{unsafe.Offsetof(windows.PEB{}.ProcessParameters), offset} {
		if windows.ReadProcessMemory(process, at+field, (*byte)(unsafe.Pointer(&at)), unsafe.Sizeof(at), nil) != nil {
			return ""
		}
	}
	var units []uint16
	for page := uintptr(os.Getpagesize()); len(units) < maxText; {
		// A read fails whole if it reaches a page that is not there.
		part := make([]uint16, (page-at%page+1)/2)
		if windows.ReadProcessMemory(process, at, (*byte)(unsafe.Pointer(&part[0])), uintptr(2*len(part)), nil) != nil {
			break
		}
		units, at = append(units, part...), at+uintptr(2*len(part))
		if text, _, whole := strings.Cut(string(utf16.Decode(units)), end); whole {
			return text
		}
	}
	return string(utf16.Decode(units))
}
