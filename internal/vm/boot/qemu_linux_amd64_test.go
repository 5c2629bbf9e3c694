package boot

import (
	"context"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
	"github.com/hutch/hutch/internal/vm"
)

func TestARealKernelLoadsEveryModule(t *testing.T) {
	qemu := testkit.Require(t, "qemu-system-x86_64", "install qemu-system-x86")
	testkit.Busybox(t) // it must be static
	host := vm.Host{Settings: vm.Settings{Kernel: testkit.Kernel(t)}, Cache: t.TempDir()}
	made, err := Prepare(t.Context(), host, nil, initOf(t, `#!/busybox sh
for module in /modules/*.ko /modules/*/*.ko; do /busybox insmod $module || echo refused; done
/busybox mount -t proc proc /proc
/busybox cat /proc/filesystems /proc/modules /proc/net/protocols
/busybox reboot -f
`))
	testkit.Check(t, err)
	if !object(testkit.Read(t, made.Kernel)).hasPVH() {
		t.Error("the kernel was not decompressed")
	}
	archive := testkit.Read(t, made.Initramfs) + string(cpio([]member{{"busybox", typeFile | 0o755, []byte(testkit.Read(t, "/bin/busybox"))}}))
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	out, err := exec.CommandContext(ctx, qemu, "-M", "microvm", "-accel", "tcg", "-cpu", "max,la57=off", "-m", "256", "-nodefaults", "-nic", "none",
		"-display", "none", "-no-reboot", "-serial", "stdio", "-kernel", made.Kernel, "-initrd", testkit.Write(t, t.TempDir()+"/initramfs", archive),
		"-append", vm.CommandLine("ttyS0", vm.OnSerial, "reboot=t", "tsc_early_khz=2000000")).CombinedOutput()
	for _, want := range []string{"ext4", "overlay", "fuse", "virtiofs", "nft_tproxy", "AF_VSOCK"} {
		if err != nil || !strings.Contains(string(out), want) || strings.Contains(string(out), "refused") {
			t.Fatalf("looking for %s: %v\n%s", want, err, out)
		}
	}
}
