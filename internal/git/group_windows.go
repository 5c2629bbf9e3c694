package git

import "golang.org/x/sys/windows"

// ownGroup keeps Ctrl-C from git, and opens no window for a keeper that has no console.
func ownGroup() *windows.SysProcAttr {
	return &windows.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP | windows.CREATE_NO_WINDOW}
}
