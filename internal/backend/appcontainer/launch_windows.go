package appcontainer

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"unicode/utf16"
	"unsafe"

	"golang.org/x/sys/windows"
)

// What x/sys does not name: two PROC_THREAD_ATTRIBUTEs, and TokenIsAppContainer.
const (
	attributeSecurityCapabilities = 0x20009
	attributeJobList              = 0x2000d
	tokenIsAppContainer           = 29
)

// launch starts args in an AppContainer and a job. Package os can ask for neither.
func launch(args []string, sid []byte, job windows.Handle, streams [3]*os.File) (*os.Process, error) {
	var handles [3]windows.Handle
	for i, stream := range streams {
		self := windows.CurrentProcess()
		if err := windows.DuplicateHandle(self, windows.Handle(stream.Fd()), self, &handles[i], 0, true, windows.DUPLICATE_SAME_ACCESS); err != nil {
			return nil, err
		}
		defer windows.Close(handles[i])
	}
	attributes, err := windows.NewProcThreadAttributeList(3)
	if err != nil {
		return nil, err
	}
	defer attributes.Delete()
	capabilities := &struct {
		sid, capabilities *byte
		count, _          uint32
	}{sid: &sid[0]}
	defer runtime.KeepAlive(capabilities)
	program, programErr := windows.UTF16PtrFromString(args[0])
	line, lineErr := windows.UTF16PtrFromString(windows.ComposeCommandLine(args))
	if err := errors.Join(programErr, lineErr,
		attributes.Update(attributeSecurityCapabilities, unsafe.Pointer(capabilities), unsafe.Sizeof(*capabilities)),
		// It is in the job from its first moment, so no crash of ours leaves it behind.
		attributes.Update(attributeJobList, unsafe.Pointer(&job), unsafe.Sizeof(job)),
		attributes.Update(windows.PROC_THREAD_ATTRIBUTE_HANDLE_LIST, unsafe.Pointer(&handles), unsafe.Sizeof(handles)),
	); err != nil {
		return nil, err
	}
	startup := windows.StartupInfoEx{ProcThreadAttributeList: attributes.List()}
	startup.Cb, startup.Flags = uint32(unsafe.Sizeof(startup)), windows.STARTF_USESTDHANDLES
	startup.StdInput, startup.StdOutput, startup.StdErr = handles[0], handles[1], handles[2]

	// Windows finds the AppContainer's own folder by LOCALAPPDATA, and fails without it.
	local, err := windows.KnownFolderPath(windows.FOLDERID_LocalAppData, 0)
	if err != nil {
		return nil, fmt.Errorf("find LOCALAPPDATA: %w", err)
	}
	env := utf16.Encode([]rune(strings.Join([]string{"LOCALAPPDATA=" + local, "SystemRoot=" + systemRoot(), "", ""}, "\x00")))
	// On the user's console it could read keys, and type commands for the user's shell.
	const flags = windows.CREATE_NO_WINDOW | windows.CREATE_SUSPENDED | windows.CREATE_UNICODE_ENVIRONMENT | windows.EXTENDED_STARTUPINFO_PRESENT
	var started windows.ProcessInformation
	if err := windows.CreateProcess(program, line, nil, nil, true, flags, &env[0], windows.StringToUTF16Ptr(systemRoot()), &startup.StartupInfo, &started); err != nil {
		return nil, err
	}
	defer windows.Close(started.Process)
	defer windows.Close(started.Thread)
	if err = checkContained(started.Process); err == nil {
		_, err = windows.ResumeThread(started.Thread)
	}
	if err != nil {
		_ = windows.TerminateProcess(started.Process, 1)
		return nil, err
	}
	return os.FindProcess(int(started.ProcessId))
}

var errNotContained = errors.New("this Windows has ignored the request for an AppContainer")

// checkContained is for a look-alike of Windows that takes an attribute and does nothing with it.
func checkContained(process windows.Handle) error {
	var token windows.Token
	if err := windows.OpenProcessToken(process, windows.TOKEN_QUERY, &token); err != nil {
		return err
	}
	defer token.Close()
	var contained, size uint32
	if err := windows.GetTokenInformation(token, tokenIsAppContainer, (*byte)(unsafe.Pointer(&contained)), 4, &size); err != nil || contained == 0 {
		return errors.Join(errNotContained, err)
	}
	return nil
}
