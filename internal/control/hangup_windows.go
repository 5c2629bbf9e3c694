package control

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

var wsaPoll = windows.NewLazySystemDLL("ws2_32.dll").NewProc("WSAPoll")

func hasHungUp(socket uintptr) bool {
	const failed, hungUp, readable = 0x1, 0x2, 0x100 // POLLERR, POLLHUP and POLLRDNORM
	polled := struct {
		socket          uintptr
		events, revents int16
	}{socket: socket, events: readable}
	ready, _, _ := wsaPoll.Call(uintptr(unsafe.Pointer(&polled)), 1, 0)
	return int32(ready) > 0 && polled.revents&(failed|hungUp) != 0
}
