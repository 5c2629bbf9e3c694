package kubernetes

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hutch/hutch/internal/testkit"
)

func admissionRefusesProfilesAndSecrets(t *testing.T, _ apiServer) {
	hutchd, err := connect(settings)
	testkit.Check(t, err)
	submit := func(change func(*v1.Pod)) error {
		p := hutchd.newPod(named("hutch-one", labelKey, "one"), shape, true)
		change(p)
		_, err := hutchd.pods.Create(t.Context(), p, meta.CreateOptions{DryRun: []string{meta.DryRunAll}})
		return err
	}
	testkit.Eventually(t, "the policy is in force", func() bool {
		return strings.Contains(fmt.Sprint(submit(func(p *v1.Pod) { p.Spec.HostIPC = true })), "shares no namespace")
	})
	testkit.Check(t, submit(func(*v1.Pod) {}))

	refuses := func(name, why string, change func(*v1.Pod)) {
		t.Run(name, func(t *testing.T) { says(t, submit(change), why) })
	}
	const noProfile, noSecret = "sets no AppArmor profile, SELinux label or proc mount", "reads no Secret"
	unconfined, label := &v1.AppArmorProfile{Type: v1.AppArmorProfileTypeUnconfined}, &v1.SELinuxOptions{Type: "spc_t"}
	secret := v1.LocalObjectReference{Name: "made-up"}
	refuses("the pod's AppArmor", noProfile, func(p *v1.Pod) { p.Spec.SecurityContext.AppArmorProfile = unconfined })
	refuses("the pod's SELinux", noProfile, func(p *v1.Pod) { p.Spec.SecurityContext.SELinuxOptions = label })
	refuses("a Secret's volume", "mounts only claims and empty folders", func(p *v1.Pod) {
		p.Spec.Volumes[0].VolumeSource = v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: secret.Name}}
	})
	for name, in := range map[string]func(*v1.Pod) *v1.Container{
		installContainer: func(p *v1.Pod) *v1.Container { return &p.Spec.InitContainers[0] },
		sandboxContainer: func(p *v1.Pod) *v1.Container { return &p.Spec.Containers[1] },
	} {
		refuses(name+"'s AppArmor", noProfile, func(p *v1.Pod) { in(p).SecurityContext.AppArmorProfile = unconfined })
		// The policy reads only the field, into which the API server copies this.
		refuses(name+"'s AppArmor annotation", noProfile, func(p *v1.Pod) {
			p.Annotations["container.apparmor.security.beta.kubernetes.io/"+name] = "unconfined"
		})
		refuses(name+"'s SELinux", noProfile, func(p *v1.Pod) { in(p).SecurityContext.SELinuxOptions = label })
		refuses(name+"'s proc mount", noProfile, func(p *v1.Pod) {
			// Without a user namespace the pod would be invalid, and never reach the policy.
			p.Spec.HostUsers, in(p).SecurityContext.ProcMount = new(false), new(v1.UnmaskedProcMount)
		})
		refuses(name+"'s envFrom", noSecret, func(p *v1.Pod) {
			in(p).EnvFrom = []v1.EnvFromSource{{SecretRef: &v1.SecretEnvSource{LocalObjectReference: secret}}}
		})
		refuses(name+"'s secretKeyRef", noSecret, func(p *v1.Pod) {
			in(p).Env = append(in(p).Env, v1.EnvVar{Name: "KEY", ValueFrom: &v1.EnvVarSource{SecretKeyRef: &v1.SecretKeySelector{LocalObjectReference: secret, Key: "key"}}})
		})
	}
}
