//go:build linux || darwin

package share

import (
	"errors"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/testkit"
)

func TestOnlyWhatIsWritableChanges(t *testing.T) {
	dir := tree(t, "rw/f", "rw/d/x", "rw/sealed/f", "rw/sealed/d/x", "rw/sealed/in/f", "rw/sealed/in/d/x", "ro/f", "ro/d/x")
	c := serve(t, nil, shared(dir+"/rw", "/rw"), seal("/rw/sealed"),
		backend.Mount{Kind: backend.Shared, Source: dir + "/ro", Target: "/ro"},
		backend.Mount{Kind: backend.Overlay, Source: dir + "/ro", Target: "/overlay", Writable: true})
	for _, dir := range []string{"/ro", "/overlay", "/rw/sealed", "/rw/sealed/in"} {
		c.wantChanges(dir, unix.EROFS)
		c.equal(c.list(dir+"/d"), "x")
	}
	c.want(unix.EBADF, c.write(c.open("/ro/f", readOnly), 0, "x"))
	c.want(unix.EROFS, c.mkdir("/new"))
	c.want(unix.EXDEV, c.link("/rw/sealed/f", "/rw/mine"))
	c.want(unix.EROFS, c.rename("/rw/sealed/f", "/rw/mine", 0))
	c.want(unix.EROFS, c.rename("/rw/f", "/rw/sealed/f", 0))
	c.wantChanges("/rw", nil)
	c.equal(c.list("/rw"), "e folder hard new pipe sealed soft")
}

func TestMountsMakeOneTree(t *testing.T) {
	dir := tree(t, "work/a/.git/real", "work/plain/f", "private/own", "file", "beside")
	c := serve(t, nil, shared(dir+"/work", "/home/me/work"), shared(dir+"/file", "/etc/file"),
		backend.Mount{Kind: backend.Private, Source: dir + "/private", Target: "/home/me/work/a/.git", Writable: true},
		backend.Mount{Kind: backend.Memory, Target: "/home/me/work/cache/memory"},
		backend.Mount{Kind: backend.Symlink, Source: "plain", Target: "/home/me/work/link"},
		backend.Mount{Kind: backend.GuestFile, Source: "key", Target: "/home/me/work/a/.git/keys/key"})
	const work = "/home/me/work"
	c.equal(c.list("/")+"|"+c.list("/etc")+"|"+c.list(work)+"|"+c.list(work+"/a/.git"), "etc home|file|a cache link plain|keys own")
	c.equal(c.read("/etc/file")+c.read(work+"/a/.git/keys/key")+c.list(work+"/cache/memory"), "file")
	c.equal(string(c.must(opReadlink, c.node(work+"/link")).rest), "plain")
	c.want(unix.ENOENT, c.at(opLookup, "/etc/beside"))
	c.want(nil, c.write(c.open("/etc/file", writeOnly), 0, "FILE"))
	c.want(nil, c.create(work+"/a/.git/keys/mine"))
	for _, name := range []string{"/a", "/a/.git", "/cache", "/link"} {
		c.want(unix.EBUSY, c.rename(work+name, work+"/other", 0))
		c.want(unix.EBUSY, c.rename(work+"/plain", work+name, 0))
		c.want(unix.EBUSY, c.rename(work+"/plain", work+name, renameExchange))
		c.want(unix.EBUSY, c.at(opRmdir, work+name))
		c.want(unix.EEXIST, c.mkdir(work+name))
	}
	c.want(unix.EXDEV, c.rename(work+"/plain/f", work+"/a/.git/f", 0))
	c.want(unix.EXDEV, c.link(work+"/plain/f", work+"/a/.git/f"))
	c.want(nil, c.rename(work+"/plain", work+"/a/moved", 0))
	entries, _ := os.ReadDir(dir + "/work")
	c.equal(len(entries), 1)

	// The guest may have a mount of its own on a node, so that must outlast the host's editor.
	file := c.node("/etc/file")
	testkit.Check(t, errors.Join(os.Rename(dir+"/beside", dir+"/file"), os.Rename(dir+"/work/a/.git", dir+"/work/out")))
	c.equal(c.stat(file).size, uint64(len("beside")))
	c.equal(c.list(work+"/out")+"|"+c.list(work+"/a/.git"), "|keys own")
}

func TestBadPlansAreRefused(t *testing.T) {
	dir := tree(t, "d/f")
	testkit.Symlink(t, "d", dir+"/link")
	before := descriptors(t)
	for _, m := range []backend.Mount{
		shared(dir+"/link", "/x"), shared(dir+"/link/f", "/x"), shared(dir+"/absent", "/x"), shared(dir, "x"), shared(dir, "/x/../y"),
		shared(dir+"/d/f", "/"), shared(dir, "/file/x"), {Kind: backend.Image, Source: dir, Target: "/x"},
	} {
		if _, err := New([]backend.Mount{shared(dir+"/d/f", "/file"), m}, testOwner, nil); err == nil {
			t.Errorf("%+v was taken", m)
		}
	}
	c := serve(t, nil, shared(dir, "/"))
	c.equal(c.read("/d/f"), "d/f")
	c.Close()
	c.want(unix.EIO, c.at(opLookup, "/d"))
	c.equal(descriptors(t), before)
}

func TestNoNameOrLinkLeadsOut(t *testing.T) {
	dir := tree(t, "work/d/f", "work/f", "outside/f")
	c := serve(t, nil, shared(dir+"/work", "/work"))
	work := c.node("/work")
	for _, name := range []string{"", ".", "..", "../outside", "d/f", dir} {
		c.want(unix.EINVAL, c.try(opLookup, work, name))
		c.want(unix.EINVAL, c.try(opMkdir, work, 0o755, 0, name))
		c.want(unix.EINVAL, c.try(opRename, work, work, "f", name))
	}
	c.want(unix.ENAMETOOLONG, c.try(opLookup, work, strings.Repeat("n", maxName+1)))
	c.want(unix.EINVAL, c.try(opLookup, work, []byte("f")))

	c.must(opSymlink, work, "toFolder", dir+"/outside")
	c.must(opSymlink, work, "toFile", dir+"/outside/f")
	before, _ := os.Stat(dir + "/outside/f")
	c.want(unix.ENOTDIR, c.at(opLookup, "/work/toFolder/f"))
	c.want(unix.ENOTDIR, c.create("/work/toFolder/new"))
	c.want(unix.ENOTDIR, c.try(opReaddir, c.node("/work/toFolder"), uint64(0), uint64(0), 4096))
	c.want(unix.ENXIO, c.try(opOpen, c.node("/work/toFile"), readOnly, 0))
	c.want(unix.ENXIO, c.setattr("/work/toFile", setSize, 0))
	c.want(unix.ENOTSUP, c.setattr("/work/toFile", setMode, 0o777))
	c.want(unix.ESTALE, c.create("/work/toFile"))
	c.want(nil, c.setattr("/work/toFile", setMtime, 0))
	if c.link("/work/toFile", "/work/hard") == 0 {
		c.equal(c.stat(c.node("/work/hard")).mode&unix.S_IFMT, uint32(unix.S_IFLNK))
	}
	after, _ := os.Stat(dir + "/outside/f")
	c.equal(after.ModTime().Equal(before.ModTime()) && after.Mode() == before.Mode() && after.Size() == before.Size(), true)

	// Nor does a node that was looked up before a link took its folder's place.
	folder, file := c.node("/work/d"), c.node("/work/d/f")
	c.want(nil, c.try(opOpen, file, readOnly, 0))
	testkit.Check(t, os.Rename(dir+"/work/d", dir+"/outside/d"))
	testkit.Symlink(t, "../outside/d", dir+"/work/d")
	c.want(unix.ESTALE, c.try(opOpen, file, readOnly, 0))
	c.want(unix.ESTALE, c.try(opLookup, folder, "f"))
}

func TestCoversStayWithPathAndFile(t *testing.T) {
	dir := tree(t, "app/.env", "keys/key", "config", "plain", "fresh")
	testkit.Check(t, errors.Join(os.Link(dir+"/app/.env", dir+"/twin"), os.Link(dir+"/config", dir+"/configTwin")))
	c := serve(t, nil, shared(dir, "/w"), hide("/w/keys"), seal("/w/config"), hide("/w/absent"), hide("/w/app/.env"), shared(dir+"/keys/key", "/granted"))
	c.equal(c.read("/w/app/.env")+c.read("/w/twin")+c.list("/w/keys")+c.read("/w/config")+c.read("/granted"), "configkeys/key")
	c.equal(c.stat(c.node("/w/twin")).size, uint64(0))
	c.want(unix.ENOENT, c.at(opLookup, "/w/keys/key"))
	c.want(unix.EROFS, c.create("/w/keys/new"))
	c.want(unix.EBUSY, c.rename("/w/app", "/w/other", 0))
	for _, name := range []string{"/w/app/.env", "/w/twin", "/w/config", "/w/configTwin"} {
		c.want(unix.EROFS, c.try(opOpen, c.node(name), writeOnly, 0))
		c.want(unix.EXDEV, c.link(name, "/w/mine"))
		c.want(unix.EBUSY, c.at(opUnlink, name))
		c.want(unix.EBUSY, c.rename("/w/plain", name, 0))
	}
	c.want(nil, c.create("/w/absent"))
	c.want(nil, c.link("/w/plain", "/w/mine"))

	testkit.Check(t, errors.Join(os.Rename(dir+"/fresh", dir+"/app/.env"), os.Rename(dir+"/keys", dir+"/movedKeys")))
	c.equal(c.read("/w/app/.env")+c.list("/w/movedKeys"), "")
	testkit.Check(t, os.Rename(dir+"/app", dir+"/movedApp"))
	c.equal(c.read("/w/movedApp/.env"), "")
	c.want(nil, c.mkdir("/w/app"))
	c.want(unix.EROFS, c.create("/w/app/.env"))
}

func TestAnotherSpellingLiftsNoCover(t *testing.T) {
	dir := tree(t, "app/.env", "new")
	c := serve(t, nil, shared(dir, "/w"), hide("/w/app/.env"))
	testkit.Check(t, os.Rename(dir+"/new", dir+"/app/.env"))
	// Where case matters, a second link stands in for the other spelling.
	if _, err := os.Stat(dir + "/app/.ENV"); err != nil {
		testkit.Check(t, os.Link(dir+"/app/.env", dir+"/app/.ENV"))
	}
	c.equal(c.read("/w/app/.ENV"), "")
	testkit.Write(t, dir+"/app/other", "other")
	c.equal(c.read("/w/app/other"), "other")
}

func TestALateCoverReachesWhatIsOpen(t *testing.T) {
	dir := tree(t, "keys/key", "hooks/pre", "plain")
	c := serve(t, nil, shared(dir, "/w"))
	key := c.node("/w/keys/key")
	reading, writing, plain := c.open("/w/keys/key", readOnly), c.open("/w/hooks/pre", readWrite), c.open("/w/plain", readWrite)
	for _, m := range []backend.Mount{hide("/w/keys"), hide("/w/keys"), seal("/w/keys"), hide("/w/keys/key"), seal("/w/hooks"), hide("/elsewhere")} {
		testkit.Check(t, c.Cover(m))
	}
	c.equal(len(c.added), 2)
	c.want(unix.ESTALE, c.try(opOpen, key, readOnly, 0))
	c.want(unix.ESTALE, c.try(opRead, 0, reading, uint64(0), 10))
	c.want(unix.EROFS, c.write(writing, 0, "x"))
	c.want(nil, c.try(opRead, 0, writing, uint64(0), 10))
	c.want(nil, c.write(plain, 0, "x"))
	c.equal(errors.Is(c.Cover(shared(dir, "/more")), errors.ErrUnsupported), true)
}

func TestNothingSpecialIsOpenedOrMade(t *testing.T) {
	dir := tree(t, "armed")
	testkit.Check(t, errors.Join(unix.Mkfifo(dir+"/pipe", 0o600), unix.Chmod(dir+"/armed", 0o4755)))
	c := serve(t, nil, shared(dir, "/w"))
	c.want(unix.ENXIO, c.try(opOpen, c.node("/w/pipe"), readOnly, 0))
	for _, kind := range []int{unix.S_IFCHR, unix.S_IFBLK, unix.S_IFDIR} {
		c.want(unix.EPERM, c.at(opMknod, "/w/device", kind|0o600, 0, 0, 0))
	}
	c.want(nil, c.at(opCreate, "/w/made", writeOnly, 0o6777, 0, 0))
	c.want(nil, c.at(opMknod, "/w/node", unix.S_IFREG|0o6777, 0, 0, 0))
	c.want(nil, c.create("/w/changed"))
	c.want(nil, c.setattr("/w/changed", setMode|setUID|setGID, 0o6777))
	c.want(nil, c.write(c.open("/w/armed", writeOnly), 0, "x"))
	for name, mode := range map[string]os.FileMode{"made": 0o777, "node": 0o777, "changed": 0o777, "armed": 0o755} {
		info, err := os.Stat(dir + "/" + name)
		testkit.Check(t, err)
		c.equal(info.Mode(), mode)
		c.equal(int(info.Sys().(*syscall.Stat_t).Uid), os.Geteuid())
	}
	got := c.stat(c.node("/w/changed"))
	c.equal([2]uint32{got.uid, got.gid}, [2]uint32{1234, 4321})
}

func TestTheServersOwnProcessIsNotShown(t *testing.T) {
	source := map[string]string{"linux": "/proc", "darwin": "/dev"}[runtime.GOOS]
	c := serve(t, nil, backend.Mount{Kind: backend.Shared, Source: source, Target: "/kernel"}, shared(tree(t, "f"), "/w"))
	c.equal(c.list("/kernel")+c.list("/w"), "f")
}

func TestRootLendsOnlyTheOwnersRights(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the host's kernel does this for an ordinary user")
	}
	dir := tree(t, "work/roots", "work/theirs", "work/shut/f", "system/public", "system/private", "system/shut/f")
	for name, mode := range map[string]os.FileMode{
		"work/roots": 0o600, "work/shut": 0o700, "system": 0o755, "system/public": 0o644, "system/private": 0o640, "system/shut": 0o750,
	} {
		testkit.Check(t, os.Chmod(dir+"/"+name, mode))
	}
	testkit.Check(t, errors.Join(os.Chown(dir+"/work", 1000, 1001), os.Chown(dir+"/work/theirs", 1000, 1001)))
	c := serve(t, nil, shared(dir+"/work", "/w"), backend.Mount{Kind: backend.System, Source: dir + "/system", Target: "/s"})
	c.equal(c.read("/w/theirs")+" "+c.read("/s/public"), "work/theirs system/public")
	c.want(unix.EACCES, c.try(opOpen, c.node("/w/roots"), readOnly, 0))
	c.want(unix.EACCES, c.try(opOpen, c.node("/s/private"), readOnly, 0))
	c.want(unix.EACCES, c.at(opLookup, "/s/shut/f"))
	c.want(unix.EACCES, c.try(opOpendir, c.node("/w/shut"), 0, 0))
	c.want(unix.EPERM, c.setattr("/w/roots", setMode, 0o777))
	c.want(unix.EPERM, c.link("/w/roots", "/w/mine"))
	c.want(nil, c.create("/w/file")|c.mkdir("/w/folder")|c.try(opSymlink, c.node("/w"), "link", "roots"))
	for name, owner := range map[string][2]uint32{"file": {1000, 1001}, "folder": {1000, 1001}, "link": {1000, 1001}, "roots": {0, uint32(os.Getegid())}} {
		var info unix.Stat_t
		testkit.Check(t, unix.Lstat(dir+"/work/"+name, &info))
		c.equal([2]uint32{info.Uid, info.Gid}, owner)
	}
}
