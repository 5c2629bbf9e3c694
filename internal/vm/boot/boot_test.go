//go:build unix

package boot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/testkit"
)

func TestModulesComeAfterWhatTheyNeed(t *testing.T) {
	host, init := hostWith(t, packageOf("6.1"))
	for _, image := range []*backend.Unpacked{nil, packageOf("6.1").image("a")} {
		made, err := Prepare(t.Context(), host, image, init)
		testkit.Check(t, err)
		files := filesIn(t, made.Initramfs)
		const want = "init modules/00-virtio_ring.ko modules/01-virtio_mmio.ko modules/02-virtio_blk.ko modules/03-overlay.ko modules/04-fuse.ko " +
			"modules/virtiofs/05-shared.ko modules/virtiofs/06-virtiofs.ko modules/vsock/07-shared.ko modules/vsock/08-vmw_vsock_virtio_transport.ko"
		if got := strings.Join(slices.Sorted(maps.Keys(files)), " "); got != want || files["init"] != "the init" || files["modules/04-fuse.ko"] != moduleOf("6.1", "") {
			t.Errorf("%s: it has %s", made.Origin, got)
		}
	}
}

func TestSignaturesStayWhereTheyMayBeNeeded(t *testing.T) {
	const lenient = "# CONFIG_MODULE_SIG_FORCE is not set\n"
	for config, stay := range map[string]bool{"": true, lenient: false, "CONFIG_MODULE_SIG_FORCE=y\n": true, lenient + "CONFIG_LOCK_DOWN_KERNEL_FORCE_INTEGRITY=y\n": true} {
		files, want := packageOf("6.1").with(tree{"boot/config-6.1": config}), moduleOf("6.1", "")
		if !stay {
			want = strings.TrimSuffix(want, signature)
		}
		host, init := hostWith(t, files)
		for _, image := range []*backend.Unpacked{nil, files.image("a")} {
			made, err := Prepare(t.Context(), host, image, init)
			testkit.Check(t, err)
			if got := filesIn(t, made.Initramfs)["modules/04-fuse.ko"]; got != want {
				t.Errorf("%s, with %q: %q", made.Origin, config, got)
			}
		}
	}
}

func TestTheSettingComesFirstThenTheImageThenTheHost(t *testing.T) {
	host, init := hostWith(t, packageOf("5.9").with(packageOf("5.10")).with(tree{"boot/vmlinuz-5.11": "broken"}))
	expect := func(image *backend.Unpacked, release string) {
		t.Helper()
		made, err := Prepare(t.Context(), host, image, init)
		testkit.Check(t, err)
		if !strings.HasPrefix(made.Origin, "Linux "+release+" ") || testkit.Read(t, made.Kernel) != kernelOf(runtime.GOARCH, release) {
			t.Errorf("it is %s, and not %s", made.Origin, release)
		}
	}
	image := packageOf("6.9").with(packageOf("6.10")).image("a")
	expect(tree{"bin/sh": "a shell"}.image("plain"), "5.10")
	tree{"proc/sys/kernel/osrelease": "5.9\n"}.write(t, hostRoot)
	expect(tree{"boot/vmlinuz": "broken"}.image("broken"), "5.9")
	expect(image, "6.10")
	t.Setenv("HUTCH_KERNEL", packageOf("7.0").write(t, t.TempDir())+"/boot/vmlinuz-7.0")
	expect(image, "7.0")
	host.Kernel = testkit.Write(t, t.TempDir()+"/alone", kernelOf(runtime.GOARCH, "7.1"))
	host.Modules = packageOf("7.1").write(t, t.TempDir()) + "/lib/modules"
	expect(image, "7.1")
	host.Modules += "/7.1"
	expect(image, "7.1")
	host.Kernel += ".gone"
	if _, err := Prepare(t.Context(), host, image, init); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a setting that is wrong gave %v", err)
	}
}

func TestAnUnfitKernelIsExplained(t *testing.T) {
	const kernel, fuse = "boot/vmlinuz-6.1", "lib/modules/6.1/kernel/fuse.ko.gz"
	good, other := packageOf("6.1"), map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH]
	for want, files := range map[string]tree{
		"no Linux kernel in /boot":     {},
		"it is no Linux kernel":        good.with(tree{kernel: "text"}),
		"it is for " + other:           good.with(tree{kernel: kernelOf(other, "6.1")}),
		"does not say which release":   good.with(tree{kernel: kernelOf(runtime.GOARCH, "6/../..")}),
		"6.1 were not found":           {kernel: good[kernel]},
		`lacks the module "fuse"`:      good.with(tree{fuse: ""}),
		`lacks the module "../../x"`:   good.with(tree{fuse: moduleOf("6.1", "../../x")}),
		`is for Linux "6.2"`:           good.with(tree{fuse: moduleOf("6.2", "")}),
		"depend on too many":           good.with(tree{fuse: moduleOf("6.1", "fuse")}),
		"is no module":                 good.with(tree{fuse: "text"}),
		"decompress it: unexpected EO": good.with(tree{fuse: good[fuse][:30]}),
		"":                             {kernel: good[kernel] + "virtio_blk.queue_depth\x00"},
	} {
		host, init := hostWith(t, files)
		_, checked := Check(host)
		host, _ = hostWith(t, nil)
		_, prepared := Prepare(t.Context(), host, files.image("a"), init)
		for _, err := range []error{checked, prepared} {
			if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || len(hint.Of(err)) == 0) {
				t.Errorf("got %v, and not %q", err, want)
			}
		}
	}
}

func TestAnUnreadableKernelSaysHowToMendIt(t *testing.T) {
	host, _ := hostWith(t, packageOf("6.1"))
	testkit.Check(t, os.Chmod(hostRoot+"/boot/vmlinuz-6.1", 0))
	_, err := Check(host)
	if isRoot := os.Geteuid() == 0; (err == nil) != isRoot || !isRoot && !strings.Contains(hint.Of(err)[0], "chmod") {
		t.Errorf("got %v, %q", err, hint.Of(err))
	}
}

func TestNoLinkLeadsOutOfAnImage(t *testing.T) {
	host, init := hostWith(t, nil)
	files := packageOf("6.1")
	outside := files.write(t, t.TempDir())
	for _, name := range []string{"", "boot/vmlinuz-6.1", "lib/modules/6.1/kernel/fuse.ko.gz"} {
		image := files.with(tree{name: "->" + filepath.Join(outside, name), "": ""}).image(name)
		if _, err := Prepare(t.Context(), host, image, init); (err == nil) != (name == "") {
			t.Errorf("with a link at %q: %v", name, err)
		}
	}
}

func TestAnImageIsReadOnceAndOnlyIfItMayHaveAKernel(t *testing.T) {
	host, init := hostWith(t, packageOf("5.1"))
	failure := errors.New("cut short")
	for release, files := range map[string]tree{"6.1": packageOf("6.1"), "5.1": {"boot/vmlinuz": "broken"}} {
		good, failing := files.image(release), files.image(release)
		good.Root = backend.Root{Dir: filepath.Dir(files.write(t, t.TempDir()+"/layer")), Layers: []string{"layer"}}
		failing.Flatten = func(to io.Writer) error { return errors.Join(good.Flatten(to), failure) }
		if _, err := Prepare(t.Context(), host, failing, init); !errors.Is(err, failure) {
			t.Errorf("got %v", err)
		}
		for _, image := range []*backend.Unpacked{good, failing} {
			if made, err := Prepare(t.Context(), host, image, init); !strings.Contains(made.Origin, "Linux "+release) {
				t.Errorf("got %q, %v", made.Origin, err)
			}
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	stuck := &backend.Unpacked{ID: "stuck", Flatten: func(io.Writer) error { cancel(); <-t.Context().Done(); return nil }}
	if _, err := Prepare(ctx, host, stuck, init); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	stuck.Root = backend.Root{Dir: tree{"layer/bin/sh": "a shell"}.write(t, t.TempDir()), Layers: []string{"layer"}}
	_, err := Prepare(ctx, host, stuck, init)
	testkit.Check(t, err)
}

func TestTheIDFollowsTheContent(t *testing.T) {
	host, init := hostWith(t, packageOf("6.1"))
	prepare := func() Files {
		made, err := Prepare(t.Context(), host, nil, init)
		if err != nil {
			t.Error(err)
		}
		return made
	}
	var all sync.WaitGroup
	results := make([]Files, 8)
	for i := range results {
		all.Go(func() { results[i] = prepare() })
	}
	all.Wait()
	first := results[0]
	archive := testkit.Read(t, first.Initramfs)
	testkit.Check(t, errors.Join(os.Truncate(first.Initramfs, 9), os.Remove(first.Kernel)))
	if results = append(results, prepare()); testkit.Read(t, first.Initramfs) != archive || testkit.Read(t, first.Kernel) == "" {
		t.Error("the damage was not mended")
	}
	init = initOf(t, "the init")
	if results = slices.Compact(append(results, prepare())); len(results) != 1 {
		t.Errorf("one content gave %q", results)
	}
	seen := map[string]bool{first.ID: true}
	for i, change := range []func(){
		func() { init = initOf(t, "another init") },
		func() { tree{"boot/vmlinuz-6.1": kernelOf(runtime.GOARCH, "6.1") + "more"}.write(t, hostRoot) },
		func() {
			tree{"lib/modules/6.1/tcp_diag.ko": moduleOf("6.1", "")}.write(t, hostRoot)
			testkit.Check(t, os.Chtimes(hostRoot+"/lib/modules/6.1", time.Time{}, time.Unix(1, 0))) // the clock may not have ticked
		},
	} {
		change()
		if seen[prepare().ID] = true; len(seen) != i+2 {
			t.Fatalf("change %d kept the ID", i)
		}
	}
}

func TestPruneKeepsWhatIsInUse(t *testing.T) {
	host, init := hostWith(t, packageOf("6.1"))
	old, err := Prepare(t.Context(), host, nil, initOf(t, "an older init"))
	testkit.Check(t, err)
	_, err = Prepare(t.Context(), host, nil, init)
	testkit.Check(t, err)
	all, _ := filepath.Glob(host.Cache + "/*/*")
	for _, path := range all {
		testkit.Check(t, os.Chtimes(path, time.Time{}, time.Now().Add(-2*keptFor)))
	}
	_, err = Prepare(t.Context(), host, nil, init)
	testkit.Check(t, err)
	draft := testkit.Write(t, filepath.Join(host.Cache, cacheDir, draftPrefix+"1"), "half")
	starting, err := openCache(host.Cache, init)
	testkit.Check(t, err)
	during := Prune(host.Cache)
	starting.close()
	if after := Prune(host.Cache); len(during) != 0 || len(after) != 3 || fmt.Sprint(after[:2]) != fmt.Sprint([]string{draft, old.Initramfs}) {
		t.Errorf("it removed %q, and then %q", during, after)
	}
}
