package appcontainer

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/hint"
)

var (
	userenv                   = windows.NewLazySystemDLL("userenv.dll")
	createAppContainerProfile = userenv.NewProc("CreateAppContainerProfile")
	deleteAppContainerProfile = userenv.NewProc("DeleteAppContainerProfile")
)

// oldestBuild is that of Windows 10 version 1809, the first with ConPTY.
const oldestBuild = 17763

// obstacle says why no AppContainer would hold on this machine.
func obstacle() error {
	const elsewhere = "run hutch in WSL2, where it is as on Linux"
	if build := windows.RtlGetVersion().BuildNumber; build < oldestBuild {
		return hint.Wrap(fmt.Errorf("this is build %d of Windows, and an AppContainer with a terminal needs %d (Windows 10 version 1809)", build, oldestBuild), elsewhere)
	}
	if errors.Join(createAppContainerProfile.Find(), deleteAppContainerProfile.Find()) != nil {
		return hint.Wrap(errors.New("this Windows has no AppContainers"), elsewhere)
	}
	// It is the firewall's filters that keep an AppContainer off the network.
	for _, service := range []string{"BFE", "mpssvc"} {
		if err := checkRuns(service); err != nil {
			return hint.Wrap(fmt.Errorf("nothing would keep an AppContainer off the network: the firewall's service %s: %w", service, err),
				"start it as an administrator: sc.exe start "+service, "or "+elsewhere)
		}
	}
	return nil
}

func checkRuns(name string) error {
	manager, err := windows.OpenSCManager(nil, nil, windows.SC_MANAGER_CONNECT)
	if err != nil {
		return err
	}
	defer func() { _ = windows.CloseServiceHandle(manager) }()
	service, err := windows.OpenService(manager, windows.StringToUTF16Ptr(name), windows.SERVICE_QUERY_STATUS)
	if err != nil {
		return err
	}
	defer func() { _ = windows.CloseServiceHandle(service) }()
	var status windows.SERVICE_STATUS
	if err = windows.QueryServiceStatus(service, &status); err == nil && status.CurrentState != windows.SERVICE_RUNNING {
		return errors.New("it is not running")
	}
	return err
}

// createProfile makes an AppContainer with no capabilities, and returns its SID.
func createProfile(name string) ([]byte, error) {
	var sid *windows.SID
	text := windows.StringToUTF16Ptr(name)
	result, _, _ := createAppContainerProfile.Call(uintptr(unsafe.Pointer(text)), uintptr(unsafe.Pointer(text)),
		uintptr(unsafe.Pointer(windows.StringToUTF16Ptr("A hutch sandbox"))), 0, 0, uintptr(unsafe.Pointer(&sid)))
	if int32(result) < 0 {
		return nil, fmt.Errorf("make an AppContainer: %w", windows.Errno(uint32(result)))
	}
	defer func() { _ = windows.FreeSid(sid) }()
	return slices.Clone(unsafe.Slice((*byte)(unsafe.Pointer(sid)), sid.Len())), nil
}

// deleteProfile also removes the AppContainer's own folder and registry keys. Windows is content if there is none.
func deleteProfile(name string) error {
	if deleteAppContainerProfile.Find() != nil {
		return nil
	}
	if result, _, _ := deleteAppContainerProfile.Call(uintptr(unsafe.Pointer(windows.StringToUTF16Ptr(name)))); int32(result) < 0 {
		return fmt.Errorf("delete the AppContainer %s: %w", name, windows.Errno(uint32(result)))
	}
	return nil
}
