package appcontainer

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/hint"
)

const (
	journalVersion = 1
	journalFolder  = "grants"
	namePrefix     = "hutch."
)

// journal is the record of all that one AppContainer may have been given. Its file has the AppContainer's name.
// Its keeper shares that file with nobody, so one that can be opened has been left behind.
type journal struct {
	Version int     `json:"version"`
	SID     []byte  `json:"sid"`
	Grants  []grant `json:"grants"`

	file *os.File
}

// editAccess is replaced in tests where files keep no access lists.
var editAccess = setAccess

// newName is never used again, so an entry that an undo has missed gives no later sandbox anything.
func newName() string { return namePrefix + strings.ToLower(rand.Text()) }

func openAlone(path string, disposition uint32) (*os.File, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	handle, err := windows.CreateFile(name, windows.GENERIC_READ|windows.GENERIC_WRITE, 0, nil, disposition, windows.FILE_ATTRIBUTE_NORMAL, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(handle), path), nil
}

// newJournal comes before the profile too, and is empty until grant.
func newJournal(ledger, name string) (*journal, error) {
	dir := filepath.Join(ledger, journalFolder)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := openAlone(filepath.Join(dir, name), windows.CREATE_NEW)
	if err != nil {
		return nil, err
	}
	return &journal{Version: journalVersion, file: file}, nil
}

// grant makes the grants once all are on the disk. It returns the trees among the optional ones that it could not make.
func (j *journal) grant(sid []byte, grants []grant) (missed []string, err error) {
	j.SID, j.Grants = sid, grants
	if err := errors.Join(json.NewEncoder(j.file).Encode(j), j.file.Sync()); err != nil {
		j.Grants = nil
		return nil, fmt.Errorf("record the grants: %w", err)
	}
	for i, g := range grants {
		switch err := inTurn(func() error { return editAccess(g, sid, g.Access) }); {
		case err == nil:
		case !g.optional:
			j.Grants = grants[:i+1]
			return nil, hint.Wrap(fmt.Errorf("let the sandbox into %s: %w", g.Path, err),
				"a shared path must be on a local NTFS or ReFS drive, and you must be allowed to change its permissions")
		case g.Access > look && !errors.Is(err, fs.ErrNotExist):
			missed = append(missed, g.Path)
		}
	}
	return missed, nil
}

// undo can be repeated. The file stays for the next Sweep unless all has been undone.
func (j *journal) undo() (err error) {
	for _, g := range slices.Backward(j.Grants) {
		failure := inTurn(func() error { return editAccess(g, j.SID, none) })
		neverMade := errors.Is(failure, fs.ErrPermission) && rightsOf(g.Path, j.SID) == 0
		if failure != nil && !neverMade && !errors.Is(failure, fs.ErrNotExist) && !errors.Is(failure, errLink) && !errors.Is(failure, errNoList) {
			err = errors.Join(err, fmt.Errorf("take back the grant of %s: %w", g.Path, failure))
		}
	}
	err = errors.Join(err, inTurn(func() error { return deleteProfile(filepath.Base(j.file.Name())) }))
	if j.file.Close(); err == nil {
		// A Sweep that has opened it meanwhile removes it.
		_ = os.Remove(j.file.Name())
	}
	return err
}

// inTurn keeps two sandboxes from editing at once, when one would write back the list from before the other's change.
func inTurn(edit func() error) error {
	// A mutex belongs to a thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	mutex, err := windows.CreateMutex(nil, false, windows.StringToUTF16Ptr(`Local\hutch.access-lists`))
	if mutex == 0 {
		return fmt.Errorf("wait for other sandboxes: %v", err) //nolint:errorlint // a denial here says nothing about the path
	}
	defer windows.Close(mutex)
	// One whose holder has died is ours all the same.
	if _, err := windows.WaitForSingleObject(mutex, windows.INFINITE); err != nil {
		return err
	}
	defer func() { _ = windows.ReleaseMutex(mutex) }()
	return edit()
}

// Sweep takes back what killed keepers had granted, and deletes their AppContainers. What fails is left for the next.
func Sweep(ledger string) {
	dir := filepath.Join(ledger, journalFolder)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), namePrefix) {
			continue
		}
		file, err := openAlone(filepath.Join(dir, entry.Name()), windows.OPEN_EXISTING)
		if err != nil {
			continue
		}
		j := &journal{file: file}
		data, err := io.ReadAll(file)
		// One that was cut short has no grants, and none had been made.
		if _ = json.Unmarshal(data, j); err != nil || j.Version > journalVersion || len(j.Grants) > 0 && !isPackage(j.SID) {
			file.Close()
			continue
		}
		_ = j.undo()
	}
}

// isPackage keeps a damaged journal from taking an account's entries away. An AppContainer is S-1-15-2 and seven numbers.
func isPackage(sid []byte) bool {
	return len(sid) == 40 && sid[1] == 8 && slices.Equal(sid[2:12], allPackages[2:12])
}
