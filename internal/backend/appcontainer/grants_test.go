package appcontainer

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/backend"
)

func shown(kind backend.MountKind, path string) backend.Mount {
	return backend.Mount{Kind: kind, Source: path, Target: path}
}

func readable(path string) backend.Mount { return shown(backend.Shared, path) }
func hide(path string) backend.Mount     { return backend.Mount{Kind: backend.Hide, Target: path} }
func seal(path string) backend.Mount     { return backend.Mount{Kind: backend.Seal, Target: path} }

func writable(path string) backend.Mount {
	return backend.Mount{Kind: backend.Shared, Source: path, Target: path, Writable: true}
}

// granted describes the grants for mounts, but for those that every plan has, which are on drive Z.
func granted(mounts ...backend.Mount) (string, error) {
	folders := map[string][]string{`C:\P`: {".env", "a", "sub", "odd.", "Ключ"}, `C:\P\SUB`: {"b", "key"}}
	grants, err := grantsFor(backend.Plan{Program: `Z:\hutch.exe`, Owner: backend.Owner{Dir: `Z:\own`}, Mounts: mounts},
		func(dir string) ([]string, error) { return folders[strings.ToUpper(dir)], nil })
	var lines []string
	for _, g := range grants {
		if g.Path[0] != 'Z' {
			lines = append(lines, fmt.Sprint([]string{"none", "look", "list", "read", "write"}[g.Access], " ", g.Path))
		}
	}
	return strings.Join(lines, "; "), err
}

func TestGrants(t *testing.T) {
	const odd = `C:\it's (A;;FA;;;WD) %PATH% & 日本語`
	for _, c := range []struct {
		name, want string
		mounts     []backend.Mount
	}{
		{"ancestors", `look C:\; look C:\u; write C:\u\p`, []backend.Mount{writable(`C:/u/p/`)}},
		{"odd names", `look C:\; write ` + odd, []backend.Mount{writable(odd)}},
		{"system folders", ``, []backend.Mount{shown(backend.System, `C:\Windows`)}},
		{"inherited", `look C:\; write C:\p`, []backend.Mount{writable(`C:\p`), writable(`c:\P\sub`), shown(backend.Tool, `C:\p\bin\x.exe`)}},
		{"more within less", `look C:\; read C:\p; write C:\p\sub\b`, []backend.Mount{readable(`C:\p`), writable(`C:\p\sub\b`)}},
		{"a longer name is not beneath", `look C:\; write C:\p; read C:\p2`, []backend.Mount{writable(`C:\p`), readable(`C:\p2`), hide(`C:\p3\x`)}},
		{"sealed already", `look C:\; read C:\p`, []backend.Mount{readable(`C:\p`), seal(`C:\p\.git`), seal(`C:\q`)}},
		{"sealed whole", `look C:\; read C:\P`, []backend.Mount{writable(`C:\p`), writable(`C:\p\sub`), seal(`C:\P`)}},
		{"hidden whole", ``, []backend.Mount{writable(`C:\p\sub`), hide(`C:\p`)}},
		{
			"hidden in any case", `look C:\; list C:\p; read C:\p\a; list C:\p\sub; read C:\p\sub\b`,
			[]backend.Mount{readable(`C:\p`), hide(`c:\P\.ENV`), hide(`C:\p\кЛЮЧ`), hide(`C:\p\SUB\Key`)},
		},
		{
			"shown within hidden", `look C:\; list C:\p; read C:\p\.env; read C:\p\a; look C:\p\sub; write C:\p\sub\b; read C:\p\Ключ`,
			[]backend.Mount{readable(`C:\p`), hide(`C:\p\sub`), writable(`C:\p\sub\b`)},
		},
	} {
		if got, err := granted(c.mounts...); got != c.want || err != nil {
			t.Errorf("%s:\n got %s (%v)\nwant %s", c.name, got, err, c.want)
		}
	}
}

func TestRefusesWhatItCannotEnforce(t *testing.T) {
	for _, c := range []struct {
		want   string
		mounts []backend.Mount
	}{
		{"which is writable", []backend.Mount{writable(`C:\p`), hide(`c:\P\.env`)}},
		{"which is writable", []backend.Mount{writable(`C:\p`), seal(`C:\p\.git`)}},
		{"which is writable", []backend.Mount{writable(`C:\p`), readable(`C:\p\sub`)}},
		{"which is writable", []backend.Mount{hide(`C:\p\.env`), writable(`C:\p`)}},
		{"every AppContainer may read", []backend.Mount{shown(backend.System, `C:\Windows`), hide(`C:\WINDOWS\x`)}},
		{"cannot show", []backend.Mount{{Kind: backend.Shared, Source: `C:\p`, Target: `C:\q`}}},
		{"cannot mount", []backend.Mount{{Kind: backend.Memory, Target: `C:\tmp`}}},
	} {
		if got, err := granted(c.mounts...); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%v gives %s (%v)", c.mounts, got, err)
		}
	}
	for _, path := range []string{
		``, `p`, `C:`, `C:p`, `\p`, `/tmp`, `\\host\share`, `\\?\C:\p`, `\\.\NUL`, `C:\p\..\q`, `C:\p\.env.`, `C:\p\.env `,
		`C:\p\.env::$DATA`, `C:\p\*`, `C:\p\\q`, "C:\\p\x00q", `C:\"p"`,
	} {
		if got, err := granted(readable(`C:\p`), hide(path)); err == nil {
			t.Errorf("%q gives %s", path, got)
		}
	}
}

func TestEveryPlanHasTheProgramAndTheGuestsFolder(t *testing.T) {
	got, err := grantsFor(backend.Plan{Program: `C:\hutch.exe`, Owner: backend.Owner{Dir: `C:\own`}}, nil)
	if want := []grant{{`C:\`, look, true}, {`C:\hutch.exe`, read, true}, {`C:\own`, write, false}}; !slices.Equal(got, want) {
		t.Errorf("got %v (%v)", got, err)
	}
}

func packageSID(last byte) []byte {
	return slices.Concat([]byte{1, 8}, allPackages[2:12], make([]byte, 27), []byte{last})
}

func TestUndoLeavesOtherEntriesAsTheyWere(t *testing.T) {
	ours, theirs := packageSID(1), packageSID(2)
	denial := newEntry(allPackages, 0, mayDelete)
	denial[0] = 1
	entries := slices.Concat(denial, newEntry(theirs, 0, mayLook), newEntry(theirs, inherited, mayRead))
	before := acl(slices.Concat([]byte{2, 0, byte(aclHeader + len(entries)), 0, 3, 0, 0, 0}, entries))

	during, err := before.with(ours, write, true)
	all, _ := during.entries()
	if err != nil || len(all) != 5 || !all[2].allows(ours) || !all[3].allows(ours) || during.rights(ours) != mayWrite {
		t.Fatalf("a grant gives %x (%v)", all, err)
	}
	if after, err := during.with(ours, none, true); !bytes.Equal(after, before) {
		t.Errorf("an undo gives %x (%v), not %x", after, err, before)
	}
	for size := range len(before) {
		if _, err := before[:size].with(ours, read, true); err == nil {
			t.Errorf("it edits a list that is cut at %d", size)
		}
	}
}
