package kubernetes

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hutch/hutch/internal/backend/pod"
	"github.com/hutch/hutch/internal/link"
)

const (
	labelManager, manager = "app.kubernetes.io/managed-by", "hutch"
	// labelKey is a sandbox's. labelWarm has the stamp of one in the pool instead, and labelRun marks a pod with no claim.
	labelKey  = "hutch.key"
	labelWarm = "hutch.warm"
	labelRun  = "hutch.run"

	noteName = "hutch.sandbox"
	// noteTurn is that of the pod's last keeper, and noteVersion that of the link which it was made for.
	noteTurn    = "hutch.turn"
	noteVersion = "hutch.link"

	installContainer = "install"
	doorContainer    = "door"
	sandboxContainer = "sandbox"

	// ownMemory bounds each of hutch's own containers, and the guest's files.
	ownMemory = 128 << 20
)

// rootCapabilities are all that root has inside.
var rootCapabilities = []v1.Capability{"CHOWN", "DAC_OVERRIDE", "FOWNER", "SETUID", "SETGID"}

func named(name, label, value string) meta.ObjectMeta {
	return meta.ObjectMeta{Name: name, Labels: map[string]string{labelManager: manager, label: value}, Annotations: map[string]string{}}
}

// assign makes an object a sandbox's.
func assign(object *meta.ObjectMeta, order pod.Order) {
	delete(object.Labels, labelWarm)
	meta.SetMetaDataLabel(object, labelKey, order.Key)
	meta.SetMetaDataAnnotation(object, noteName, order.Name)
}

// stamp differs between any two pods that cannot stand in for each other.
func (c *cluster) stamp(shape pod.Shape) string {
	text, _ := json.Marshal([]any{c.newPod(named("", labelWarm, ""), shape, true), c.newClaim(meta.ObjectMeta{}, shape)})
	return fmt.Sprintf("%.16x", sha256.Sum256(text))
}

func size(bytes int64) *resource.Quantity { return resource.NewQuantity(bytes, resource.BinarySI) }

func cores(count float64) resource.Quantity {
	return *resource.NewMilliQuantity(max(int64(count*1000), 1), resource.DecimalSI)
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func (c *cluster) newClaim(object meta.ObjectMeta, shape pod.Shape) *v1.PersistentVolumeClaim {
	return &v1.PersistentVolumeClaim{ObjectMeta: object, Spec: v1.PersistentVolumeClaimSpec{
		AccessModes: []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}, StorageClassName: optional(c.StorageClass),
		Resources: v1.VolumeResourceRequirements{Requests: v1.ResourceList{v1.ResourceStorage: *size(shape.Disk)}},
	}}
}

// newPod mounts the claim of its own name, if it lasts.
func (c *cluster) newPod(object meta.ObjectMeta, shape pod.Shape, lasting bool) *v1.Pod {
	object.Annotations[noteVersion] = strconv.Itoa(link.Version)
	p := &v1.Pod{ObjectMeta: object, Spec: v1.PodSpec{
		// A door that began again would meet a guest whose commands have run.
		RestartPolicy: v1.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64(2)),
		AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
		Hostname: shape.Hostname, RuntimeClassName: optional(c.RuntimeClass), NodeSelector: map[string]string{v1.LabelOSStable: "linux"},
		SecurityContext: &v1.PodSecurityContext{
			RunAsUser: new(int64(0)), RunAsGroup: new(int64(0)), SeccompProfile: &v1.SeccompProfile{Type: v1.SeccompProfileTypeRuntimeDefault},
			Sysctls: []v1.Sysctl{{Name: "net.ipv4.ip_unprivileged_port_start", Value: "0"}},
		},
	}}
	if c.PullSecret != "" {
		p.Spec.ImagePullSecrets = []v1.LocalObjectReference{{Name: c.PullSecret}}
	}
	volume := func(name, path string, source v1.VolumeSource) v1.VolumeMount {
		p.Spec.Volumes = append(p.Spec.Volumes, v1.Volume{Name: name, VolumeSource: source})
		return v1.VolumeMount{Name: name, MountPath: path}
	}
	inMemory := func(bytes int64) v1.VolumeSource {
		return v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{Medium: v1.StorageMediumMemory, SizeLimit: size(bytes)}}
	}
	onNode := v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}
	program, files := volume("program", pod.ProgramDir, onNode), onNode
	if lasting {
		files = v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: object.Name}}
	}
	home := volume("files", shape.Home, files)
	install := c.ownContainer(installContainer, "hutch", pod.Entry, pod.RoleInstall)
	install.VolumeMounts = []v1.VolumeMount{program}
	program.ReadOnly, home.SubPath = true, "home"

	door := c.ownContainer(doorContainer, pod.Program, pod.Entry, pod.RoleDoor, "$(POD_UID)")
	if !lasting {
		door.Command = append(door.Command, pod.Once)
	}
	door.Env = append(door.Env, v1.EnvVar{Name: "POD_UID", ValueFrom: &v1.EnvVarSource{FieldRef: &v1.ObjectFieldSelector{FieldPath: "metadata.uid"}}})
	door.SecurityContext.Capabilities.Add = []v1.Capability{"NET_ADMIN"}
	door.VolumeMounts = []v1.VolumeMount{program, volume("door", pod.DoorDir, inMemory(1<<20))}

	sandbox := container(sandboxContainer, shape.Image, pod.Program, pod.Entry, pod.RoleGuest)
	sandbox.SecurityContext.Capabilities.Add, sandbox.Resources = rootCapabilities, c.resources(shape)
	sandbox.VolumeMounts = []v1.VolumeMount{program, home, {Name: home.Name, MountPath: pod.Workspace, SubPath: "workspace"}, volume("guest", link.GuestDir, inMemory(ownMemory))}
	for i, dir := range pod.Temporary {
		sandbox.VolumeMounts = append(sandbox.VolumeMounts, volume(fmt.Sprint("temporary-", i), dir, inMemory(shape.Memory/2)))
	}
	p.Spec.InitContainers, p.Spec.Containers = []v1.Container{install}, []v1.Container{door, sandbox}
	return p
}

func container(name, image string, command ...string) v1.Container {
	return v1.Container{
		Name: name, Image: image, Command: command, WorkingDir: "/", TerminationMessagePolicy: v1.TerminationMessageFallbackToLogsOnError,
		SecurityContext: &v1.SecurityContext{AllowPrivilegeEscalation: new(false), Capabilities: &v1.Capabilities{Drop: []v1.Capability{"ALL"}}},
	}
}

// ownContainer has every limit, since a ResourceQuota refuses a pod that lacks one.
func (c *cluster) ownContainer(name string, command ...string) v1.Container {
	own := container(name, c.GuestImage, command...)
	own.SecurityContext.ReadOnlyRootFilesystem, own.Env = new(true), []v1.EnvVar{{Name: "GOMAXPROCS", Value: "1"}}
	own.Resources = v1.ResourceRequirements{
		Limits:   v1.ResourceList{v1.ResourceCPU: cores(1), v1.ResourceMemory: *size(ownMemory), v1.ResourceEphemeralStorage: *size(ownMemory)},
		Requests: v1.ResourceList{v1.ResourceCPU: cores(0.005), v1.ResourceMemory: *size(16 << 20), v1.ResourceEphemeralStorage: *size(0)},
	}
	return own
}

// resources bound what is written to the root too. None of that is requested: not every node reports its disk.
func (c *cluster) resources(shape pod.Shape) v1.ResourceRequirements {
	return v1.ResourceRequirements{
		Limits: v1.ResourceList{v1.ResourceCPU: cores(shape.CPUs), v1.ResourceMemory: *size(shape.Memory + pod.MemoryMargin), v1.ResourceEphemeralStorage: *size(shape.Disk)},
		Requests: v1.ResourceList{
			v1.ResourceCPU: cores(shape.CPUs * float64(c.Reserve) / 100), v1.ResourceMemory: *size(shape.Memory / 100 * int64(c.Reserve)), v1.ResourceEphemeralStorage: *size(0),
		},
	}
}
