package appcontainer

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/backend"
)

var (
	errLink   = errors.New("it is reached through a link, or on a mapped drive")
	errNoList = errors.New("it has no access list, as on a FAT or exFAT drive")
)

// verbatim lifts the limit on a path's length, and keeps a name such as NUL from meaning a device.
const verbatim = `\\?\`

// file is an open file or folder, with its access list.
type file struct {
	handle  windows.Handle
	folder  bool
	control windows.SECURITY_DESCRIPTOR_CONTROL
	list    acl
}

// openFile follows no link, since a sandbox may have planted it.
func openFile(path string, access uint32) (*file, error) {
	name, err := windows.UTF16PtrFromString(verbatim + path)
	if err != nil {
		return nil, err
	}
	handle, err := windows.CreateFile(name, access|windows.READ_CONTROL|windows.FILE_READ_ATTRIBUTES,
		windows.FILE_SHARE_READ|windows.FILE_SHARE_WRITE|windows.FILE_SHARE_DELETE, nil, windows.OPEN_EXISTING,
		windows.FILE_FLAG_BACKUP_SEMANTICS|windows.FILE_FLAG_OPEN_REPARSE_POINT, 0)
	if err != nil {
		return nil, err
	}
	f := &file{handle: handle}
	if err := f.load(path); err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

func (f *file) close() { windows.Close(f.handle) }

func (f *file) load(path string) error {
	final := make([]uint16, windows.MAX_LONG_PATH)
	if _, err := windows.GetFinalPathNameByHandle(f.handle, &final[0], uint32(len(final)), 0); err != nil {
		return err
	}
	if !strings.EqualFold(strings.TrimSuffix(windows.UTF16ToString(final), `\`), strings.TrimSuffix(verbatim+path, `\`)) {
		return errLink
	}
	var info windows.ByHandleFileInformation
	if err := windows.GetFileInformationByHandle(f.handle, &info); err != nil {
		return err
	}
	f.folder = info.FileAttributes&windows.FILE_ATTRIBUTE_DIRECTORY != 0
	descriptor, err := windows.GetSecurityInfo(f.handle, windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION)
	if err != nil {
		return err
	}
	list, _, _ := descriptor.DACL()
	if list == nil {
		return errNoList
	}
	size := order.Uint16(unsafe.Slice((*byte)(unsafe.Pointer(list)), aclHeader)[2:])
	f.list = slices.Clone(unsafe.Slice((*byte)(unsafe.Pointer(list)), size))
	f.control, _, err = descriptor.Control()
	return err
}

// store replaces the list. With beneath, Windows then walks the folder to pass the change on.
func (f *file) store(list acl, beneath bool) error {
	raw := (*windows.ACL)(unsafe.Pointer(&list[0]))
	if beneath && f.folder {
		what := windows.SECURITY_INFORMATION(windows.DACL_SECURITY_INFORMATION | windows.UNPROTECTED_DACL_SECURITY_INFORMATION)
		if f.control&windows.SE_DACL_PROTECTED != 0 {
			what = windows.DACL_SECURITY_INFORMATION | windows.PROTECTED_DACL_SECURITY_INFORMATION
		}
		return windows.SetSecurityInfo(f.handle, windows.SE_FILE_OBJECT, what, nil, nil, raw, nil)
	}
	// SetSecurityInfo would walk even for an entry that is not inherited, and an ancestor may be the user's whole profile.
	descriptor, err := windows.NewSecurityDescriptor()
	if err != nil {
		return err
	}
	kept := f.control & (windows.SE_DACL_PROTECTED | windows.SE_DACL_AUTO_INHERITED)
	if kept&windows.SE_DACL_AUTO_INHERITED != 0 {
		kept |= windows.SE_DACL_AUTO_INHERIT_REQ // or the kernel clears the other
	}
	if err := errors.Join(descriptor.SetDACL(raw, true, false), descriptor.SetControl(kept, kept)); err != nil {
		return err
	}
	return windows.SetKernelObjectSecurity(f.handle, windows.DACL_SECURITY_INFORMATION, descriptor)
}

// setAccess gives sid just this access to a grant's path.
func setAccess(g grant, sid []byte, wanted access) error {
	f, err := openFile(g.Path, windows.WRITE_DAC)
	if err != nil {
		return err
	}
	defer f.close()
	list, err := f.list.with(sid, wanted, f.folder)
	if err != nil {
		return err
	}
	// A tree is stored even if its top has no entry, because an undo may have been killed on its way down.
	if wanted == none && f.list.rights(sid) == 0 && (g.Access < read || !f.folder) {
		return nil
	}
	return f.store(list, g.Access >= read)
}

// rightsOf returns what a path's list allows sid, or 0 if it cannot be read.
func rightsOf(path string, sid []byte) uint32 {
	f, err := openFile(path, 0)
	if err != nil {
		return 0
	}
	defer f.close()
	return f.list.rights(sid)
}

// needless is true of a grant that every AppContainer has, as under Program Files, where a user can change nothing.
func needless(g grant) bool {
	return g.Access < write && rightsOf(g.Path, allPackages)&mayRead == mayRead
}

// realNames lists a folder without its links. A folder that is absent, or is a file, has none.
func realNames(dir string) (names []string, err error) {
	entries, err := os.ReadDir(verbatim + dir)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, windows.ERROR_DIRECTORY) {
		return nil, nil
	}
	for _, entry := range entries {
		// A file in OneDrive is irregular too, but only a link has a target.
		if entry.Type()&(fs.ModeSymlink|fs.ModeIrregular) != 0 {
			if _, err := os.Readlink(verbatim + strings.TrimSuffix(dir, `\`) + `\` + entry.Name()); err == nil {
				continue
			}
		}
		names = append(names, entry.Name())
	}
	return names, err
}

// longName spells out the short names, such as PROGRA~1, in as much of a path as exists.
func longName(text string) string {
	p, err := parsePath(text)
	if err != nil || !strings.Contains(text, "~") {
		return text
	}
	long := make([]uint16, windows.MAX_LONG_PATH)
	for depth := len(p); depth > 1; depth-- {
		start := p[:depth].String()
		if len(start) >= windows.MAX_PATH {
			start = verbatim + start
		}
		if _, err := windows.GetLongPathName(windows.StringToUTF16Ptr(start), &long[0], uint32(len(long))); err == nil {
			return strings.Join(append([]string{strings.TrimPrefix(windows.UTF16ToString(long), verbatim)}, p[depth:]...), `\`)
		}
	}
	return text
}

// grantsHere is grantsFor with this machine's files.
func grantsHere(plan backend.Plan) ([]grant, error) {
	plan.Program, plan.Owner.Dir, plan.Mounts = longName(plan.Program), longName(plan.Owner.Dir), slices.Clone(plan.Mounts)
	for i := range plan.Mounts {
		m := &plan.Mounts[i]
		m.Source, m.Target = longName(m.Source), longName(m.Target)
		const readData, writeData = 0x1, 0x2
		p, err := parsePath(m.Target)
		if err != nil {
			return nil, err
		}
		if m.Kind == backend.Hide && rightsOf(p.String(), allPackages)&readData != 0 ||
			m.Kind == backend.Seal && rightsOf(p.String(), allPackages)&writeData != 0 {
			return nil, fmt.Errorf("%s cannot be protected: its access list admits ALL APPLICATION PACKAGES", p)
		}
	}
	grants, err := grantsFor(plan, realNames)
	return slices.DeleteFunc(grants, needless), err
}
