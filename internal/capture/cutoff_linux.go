package capture

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// CutOff leaves the current network namespace no working device but loopback, or fails. It needs CAP_NET_ADMIN there.
// Unlike the rest of this package it is a protection, against any process that lacks that capability.
func CutOff() error {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	var refusals error
	// Down is gentler to the plugin that must remove a device, but not every kernel has it.
	for _, step := range []netlink.HeaderType{unix.RTM_SETLINK, unix.RTM_DELLINK} {
		devices, err := waysOut()
		if err != nil {
			return err
		}
		for _, device := range devices {
			header, err := binary.Append(nil, binary.NativeEndian, unix.IfInfomsg{Index: int32(device.Index), Change: unix.IFF_UP})
			if err == nil {
				_, err = conn.Execute(netlink.Message{Header: netlink.Header{Type: step, Flags: netlink.Request | netlink.Acknowledge}, Data: header})
			}
			refusals = errors.Join(refusals, err)
		}
	}
	devices, err := waysOut()
	if len(devices) > 0 {
		return errors.Join(fmt.Errorf("the device %s stays up", devices[0].Name), refusals)
	}
	return err
}

func waysOut() ([]net.Interface, error) {
	devices, err := net.Interfaces()
	return slices.DeleteFunc(devices, func(device net.Interface) bool {
		return device.Flags&net.FlagLoopback != 0 || device.Flags&net.FlagUp == 0
	}), err
}
