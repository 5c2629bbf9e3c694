package appcontainer

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/winjob"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func onWine() bool {
	return windows.NewLazySystemDLL("ntdll.dll").NewProc("wine_get_version").Find() == nil
}

func sharedFolder(t *testing.T) string {
	dir := filepath.Join(longName(t.TempDir()), "it's (é) & more")
	check(t, os.Mkdir(dir, 0o700))
	return dir
}

// watchRights returns rightsOf. Wine takes an access list and forgets it, so there each is also kept in memory.
func watchRights(t *testing.T) func(path string, sid []byte) uint32 {
	if !onWine() {
		return rightsOf
	}
	lists := map[string]acl{}
	editAccess = func(g grant, sid []byte, wanted access) (err error) {
		if err := setAccess(g, sid, wanted); err != nil {
			return err
		}
		if lists[g.Path] == nil {
			lists[g.Path] = acl{2, 0, aclHeader, 0, 0, 0, 0, 0}
		}
		lists[g.Path], err = lists[g.Path].with(sid, wanted, true)
		return err
	}
	t.Cleanup(func() { editAccess = setAccess })
	return func(path string, sid []byte) uint32 { return lists[path].rights(sid) }
}

func granting(t *testing.T, ledger string, sid []byte, grants ...grant) *journal {
	j, err := newJournal(ledger, newName())
	check(t, err)
	t.Cleanup(func() { j.file.Close() })
	_, err = j.grant(sid, grants)
	check(t, err)
	return j
}

func journals(ledger string) int {
	entries, _ := os.ReadDir(filepath.Join(ledger, journalFolder))
	return len(entries)
}

func TestSweepUndoesOnlyWhatTheDeadHaveGranted(t *testing.T) {
	rightsOf := watchRights(t)
	for wanted, rights := range map[access]uint32{look: mayLook, write: mayWrite} {
		ledger, dir, dead, living := t.TempDir(), sharedFolder(t), packageSID(1), packageSID(2)
		grants := []grant{{Path: dir, Access: wanted}, {Path: dir + `\absent`, Access: read, optional: true}}
		crashed, running := granting(t, ledger, dead, grants...), granting(t, ledger, living, grants...)
		if got := rightsOf(dir, dead); got != rights {
			t.Errorf("it has granted %#x, not %#x", got, rights)
		}
		crashed.file.Close()
		Sweep(ledger)
		if rightsOf(dir, dead) != 0 || rightsOf(dir, living) != rights || journals(ledger) != 1 {
			t.Errorf("the dead has %#x and the living %#x, in %d journals", rightsOf(dir, dead), rightsOf(dir, living), journals(ledger))
		}
		check(t, running.undo())
		if rightsOf(dir, living) != 0 || journals(ledger) != 0 {
			t.Error("an undo leaves something")
		}
	}
}

func TestGrantReachesWhatIsBeneath(t *testing.T) {
	if onWine() {
		t.Skip("Wine keeps no access lists")
	}
	dir, sid := sharedFolder(t), packageSID(1)
	inner := filepath.Join(dir, "file")
	check(t, os.WriteFile(inner, nil, 0o600))
	j := granting(t, t.TempDir(), sid, grant{Path: dir, Access: write})
	during := rightsOf(inner, sid)
	check(t, j.undo())
	if after := rightsOf(inner, sid); during != mayWrite|mayDelete || after != 0 {
		t.Errorf("the file has %#x, and then %#x", during, after)
	}
}

func TestSweepKeepsWhatItCannotUnderstand(t *testing.T) {
	for text, kept := range map[string]int{
		``: 0, `{"version":1,"gra`: 0, `{"version":2}`: 1, `{"version":1,"grants":[{"path":"C:\\absent","access":1}]}`: 1,
	} {
		ledger := t.TempDir()
		j, err := newJournal(ledger, newName())
		check(t, err)
		_, err = j.file.WriteString(text)
		check(t, errors.Join(err, j.file.Close()))
		if Sweep(ledger); journals(ledger) != kept {
			t.Errorf("%s leaves %d journals", text, journals(ledger))
		}
	}
}

func TestFailedGrantIsUndone(t *testing.T) {
	rightsOf := watchRights(t)
	ledger, dir, sid := t.TempDir(), sharedFolder(t), packageSID(1)
	j, err := newJournal(ledger, newName())
	check(t, err)
	if _, err := j.grant(sid, []grant{{Path: dir, Access: read}, {Path: dir + `\absent`, Access: write}}); err == nil {
		t.Error("it grants what is not there")
	}
	if check(t, j.undo()); rightsOf(dir, sid) != 0 || journals(ledger) != 0 {
		t.Error("an undo leaves something")
	}
}

func TestShortNameCannotGetRoundAHide(t *testing.T) {
	dir := sharedFolder(t)
	secret := filepath.Join(dir, "a long secret.json")
	check(t, errors.Join(os.WriteFile(secret, nil, 0o600), os.WriteFile(filepath.Join(dir, "open"), nil, 0o600)))
	short := make([]uint16, windows.MAX_PATH)
	_, err := windows.GetShortPathName(windows.StringToUTF16Ptr(secret), &short[0], uint32(len(short)))
	check(t, err)
	grants, err := grantsHere(backend.Plan{
		Program: `Z:\hutch.exe`, Owner: backend.Owner{Dir: `Z:\own`}, Mounts: []backend.Mount{readable(dir), hide(windows.UTF16ToString(short))},
	})
	check(t, err)
	var readable []string
	for _, g := range grants {
		if g.Access == read && strings.HasPrefix(g.Path, dir) {
			readable = append(readable, g.Path)
		}
	}
	if len(readable) != 1 || filepath.Base(readable[0]) != "open" {
		t.Errorf("it may read %q", readable)
	}
}

func TestNothingRunsOutsideAnAppContainer(t *testing.T) {
	if _, err := Enter([]string{"1", t.TempDir()}); err == nil {
		t.Error("the guest starts outside")
	}
	if err := checkContained(windows.CurrentProcess()); !errors.Is(err, errNotContained) {
		t.Errorf("a plain process gives %v", err)
	}
	if !onWine() {
		return
	}
	job, err := winjob.New()
	check(t, err)
	defer job.Close()
	in, out, err := os.Pipe()
	check(t, err)
	defer in.Close()
	defer out.Close()
	_, err = launch([]string{systemRoot() + `\System32\cmd.exe`, "/c", "exit"}, packageSID(1), job.Handle(), [3]*os.File{in, out, out})
	if all, _ := job.List(); err == nil || len(all) > 0 {
		t.Errorf("where there are no AppContainers, a launch starts %v", all)
	}
}

func TestLocalPortsAreRefused(t *testing.T) {
	if _, err := (Backend{}).Start(t.Context(), backend.Plan{LocalPorts: []uint16{5432}}); err == nil || !strings.Contains(err.Error(), "localhost:5432") {
		t.Errorf("it gives %v", err)
	}
}

func TestProxyListensOnLoopback(t *testing.T) {
	listener, err := listen()
	check(t, err)
	defer listener.Close()
	if !strings.HasPrefix(listener.Addr().String(), "127.0.0.1:") {
		t.Errorf("it listens on %s", listener.Addr())
	}
}
