package kubernetes

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/backend/pod"
	"github.com/hutch/hutch/internal/backendtest"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/testkit"
)

var (
	settings = pod.Settings{Namespace: namespace, GuestImage: "images.test/hutch:1", Reserve: 10, Queue: 200 * time.Millisecond, Patience: time.Minute}
	shape    = pod.Shape{Image: "images.test/tools:1", Hostname: "hutch", Home: "/home/user", CPUs: 2, Memory: 2 << 30, Disk: 10 << 30}
)

func newOrder(verb pod.Verb, key string) pod.Order {
	return pod.Order{Version: link.Version, Verb: verb, Settings: settings, Shape: shape, Name: "the " + key, Key: key, Lasting: true}
}

func try(ctx context.Context, order pod.Order) (pod.Answer, error) {
	c, err := connect(order.Settings)
	if err != nil {
		return pod.Answer{}, err
	}
	return c.obey(ctx, order)
}

func do(t *testing.T, order pod.Order) pod.Answer {
	t.Helper()
	answer, err := try(t.Context(), order)
	testkit.Check(t, err)
	return answer
}

func withTicket(verb pod.Verb, ticket pod.Ticket) pod.Order {
	order := newOrder(verb, "one")
	order.Ticket, order.Known = ticket, true
	return order
}

func says(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if text := fmt.Sprint(err, hint.Of(err)); !strings.Contains(text, word) {
			t.Errorf("%q lacks %q", text, word)
		}
	}
}

func check(t *testing.T, holds bool, what string, got any) {
	t.Helper()
	if !holds {
		t.Errorf("want that %s, got %+v", what, got)
	}
}

// They share an API server, which takes seconds to start.
func TestOnARealAPIServer(t *testing.T) {
	a := startAPIServer(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, apiServer)
	}{
		{"APodHasLimitsAndNoPrivilege", podHasLimitsAndNoPrivilege},
		{"OnlyTheLatestKeeperHasThePod", onlyTheLatestKeeperHasThePod},
		{"AStartThatFailsSaysWhyAndLeavesNothing", startThatFailsLeavesNothing},
		{"AWakeThatFailsKeepsTheVolume", wakeThatFailsKeepsTheVolume},
		{"OnlyRunsThatHaveEndedAreSwept", onlyRunsThatHaveEndedAreSwept},
		{"EachWarmPodGoesToOneSandbox", eachWarmPodGoesToOneSandbox},
		{"ACreateThatFailsLeavesNoSandbox", createThatFailsLeavesNoSandbox},
		{"AFailedPullKeepsAKnownVolume", failedPullKeepsAKnownVolume},
		{"APodWithoutAKeeperIsNotForgotten", podWithoutAKeeperIsNotForgotten},
		{"AdmissionRefusesProfilesAndSecrets", admissionRefusesProfilesAndSecrets},
		{"OnAStandInNode", onAStandInNode},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, a) })
		a.empty(t)
	}
}

func podHasLimitsAndNoPrivilege(t *testing.T, a apiServer) {
	a.report(t, running)
	a.create(t, "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: gvisor}, handler: runsc}")
	order := newOrder(pod.Start, "one")
	order.Settings.RuntimeClass, order.Settings.StorageClass = "gvisor", "fast"
	do(t, order)
	pods, claims := a.list(t)
	spec, claim := pods[0].Spec, claims[0].Spec
	sandbox := spec.Containers[1]
	check(t, *spec.RuntimeClassName == "gvisor" && *claim.StorageClassName == "fast" && claim.Resources.Requests.Storage().String() == "10Gi", "the settings apply", claim)
	check(t, !spec.HostNetwork && !spec.HostPID && !spec.HostIPC && spec.ShareProcessNamespace == nil, "no namespace is shared", spec)
	// Admission would have added the token's.
	check(t, !slices.ContainsFunc(spec.Volumes, func(v v1.Volume) bool { return v.EmptyDir == nil && v.PersistentVolumeClaim == nil }), "it has only its own volumes", spec.Volumes)
	check(t, !slices.Contains(sandbox.SecurityContext.Capabilities.Add, "NET_ADMIN"), "only the door can change the network", sandbox.SecurityContext)
	check(t, !slices.ContainsFunc(sandbox.VolumeMounts, func(m v1.VolumeMount) bool { return m.Name == "door" }), "the door's socket is out of reach", sandbox.VolumeMounts)
	sizes := fmt.Sprint(sandbox.Resources.Limits.Cpu(), " ", sandbox.Resources.Limits.Memory(), " ", sandbox.Resources.Requests.Cpu())
	check(t, sizes == "2 2176Mi 200m", "it has limits", sizes)
}

func onlyTheLatestKeeperHasThePod(t *testing.T, a apiServer) {
	a.report(t, running)
	first := do(t, newOrder(pod.Start, "one"))
	second := do(t, withTicket(pod.Start, first.Ticket))
	check(t, !first.Adopted && second.Adopted && second.Ticket.UID == first.Ticket.UID, "the second adopts it", second)
	check(t, do(t, withTicket(pod.Attach, first.Ticket)).Superseded && !do(t, withTicket(pod.Attach, second.Ticket)).Superseded, "only the first is superseded", second)
	do(t, withTicket(pod.Stop, first.Ticket))
	a.has(t, 1, 1)
	third := do(t, withTicket(pod.Start, pod.Ticket{}))
	check(t, !third.Adopted && third.Ticket.UID != first.Ticket.UID, "a keeper without its authority gets a new pod", third)
	do(t, withTicket(pod.Stop, second.Ticket))
	a.has(t, 1, 1)
	do(t, withTicket(pod.Stop, third.Ticket))
	a.has(t, 0, 1)
	check(t, do(t, withTicket(pod.Attach, third.Ticket)).Ended == "its pod was deleted", "its keeper is told", third)

	do(t, withTicket(pod.Start, third.Ticket))
	do(t, newOrder(pod.Start, "other"))
	for range 2 {
		do(t, newOrder(pod.Remove, "one"))
		a.has(t, 1, 1)
	}
	_, err := try(t.Context(), withTicket(pod.Start, third.Ticket))
	says(t, err, "its volume is not in the namespace", "hutch rm")
	a.has(t, 1, 1)
}

var noRoom = v1.PodStatus{Phase: v1.PodPending, Conditions: []v1.PodCondition{
	{Type: v1.PodScheduled, Status: v1.ConditionFalse, Reason: v1.PodReasonUnschedulable, Message: "0/3 nodes are available: 3 Insufficient memory."},
}}

func startThatFailsLeavesNothing(t *testing.T, a apiServer) {
	reporting := func(status v1.PodStatus) func(*testing.T, *pod.Order) {
		return func(t *testing.T, _ *pod.Order) { a.report(t, status) }
	}
	for name, c := range map[string]struct {
		spoil  func(*testing.T, *pod.Order)
		reason string
		words  []string
	}{
		"no room": {reporting(noRoom), hint.Busy, []string{"cannot be scheduled", "Insufficient memory", "--memory"}},
		"no image": {
			reporting(sandboxIs(v1.PodPending, v1.ContainerState{Waiting: &v1.ContainerStateWaiting{Reason: "ErrImagePull", Message: "manifest unknown"}})),
			hint.NotFound, []string{"cannot pull " + shape.Image, "manifest unknown", "pull-secret"},
		},
		"a crash": {
			reporting(sandboxIs(v1.PodRunning, v1.ContainerState{Terminated: &v1.ContainerStateTerminated{ExitCode: 1, Message: "exec format error"}})),
			"", []string{"exec format error", "processor"},
		},
		"no node":         {func(_ *testing.T, o *pod.Order) { o.Settings.Patience = time.Second }, hint.Busy, []string{"did not start within 1s", "kubernetes.patience"}},
		"no RuntimeClass": {func(_ *testing.T, o *pod.Order) { o.Settings.RuntimeClass = "kata" }, "", []string{`"kata" not found`, "kubernetes.runtime-class"}},
		"no Role":         {func(t *testing.T, _ *pod.Order) { a.signIn(t, "nobody") }, "", []string{"cannot list", "Role of deploy/"}},
		"no Role there":   {func(_ *testing.T, o *pod.Order) { o.Settings.Namespace = "hutch" }, "", []string{"cannot list", "Role of deploy/"}},
		"a bad token":     {func(t *testing.T, _ *pod.Order) { a.signIn(t, "expired") }, "", []string{"renew the credentials"}},
		"no API server":   {func(t *testing.T, _ *pod.Order) { a.pointAt(t, "127.0.0.1:1", "admin") }, hint.Unavailable, []string{"does not answer"}},
		"another version": {func(_ *testing.T, o *pod.Order) { o.Version++ }, "", []string{"different versions"}},
	} {
		t.Run(name, func(t *testing.T) {
			order := newOrder(pod.Start, "one")
			c.spoil(t, &order)
			_, err := try(t.Context(), order)
			says(t, err, c.words...)
			check(t, err != nil && pod.Failed(err).Reason == c.reason, "the reason is "+c.reason, err)
			a.has(t, 0, 0)
		})
	}
	ctx, callOff := context.WithCancel(t.Context())
	a.eachPod(t, func(*v1.Pod) { callOff() })
	_, err := try(ctx, newOrder(pod.Start, "one"))
	says(t, err, "canceled")
	a.has(t, 0, 0)
}

func wakeThatFailsKeepsTheVolume(t *testing.T, a apiServer) {
	t.Run("with room", func(t *testing.T) {
		a.report(t, running)
		do(t, newOrder(pod.Start, "one"))
		do(t, newOrder(pod.Stop, "one"))
	})
	a.report(t, noRoom)
	order := withTicket(pod.Start, pod.Ticket{})
	_, err := try(t.Context(), order)
	says(t, err, "cannot be scheduled")
	order.Shape.Disk *= 2
	_, err = try(t.Context(), order)
	says(t, err, "grow its volume", "allowVolumeExpansion")
	a.has(t, 0, 1)

	stuck := (&cluster{Settings: settings}).newPod(named("hutch-one", labelKey, "one"), shape, true)
	stuck.Spec.NodeName = "lost"
	_, err = a.admin.pods.Create(t.Context(), stuck, meta.CreateOptions{})
	testkit.Check(t, err)
	order.Shape, order.Settings.Patience = shape, time.Second
	_, err = try(t.Context(), order)
	says(t, err, "still being deleted", "--force")
	a.has(t, 1, 1)
}

func onlyRunsThatHaveEndedAreSwept(t *testing.T, a apiServer) {
	a.report(t, running)
	for _, key := range []string{"lasting", "ended", "running"} {
		order := newOrder(pod.Start, key)
		order.Lasting = key == "lasting"
		p, err := a.admin.pods.Get(t.Context(), do(t, order).Ticket.Pod, meta.GetOptions{})
		if testkit.Check(t, err); key != "running" {
			a.setStatus(p, sandboxIs(v1.PodFailed, v1.ContainerState{Terminated: &v1.ContainerStateTerminated{ExitCode: 137}}))
		}
	}
	a.admin.sweepRuns(t.Context(), time.Now())
	a.has(t, 3, 1)
	a.admin.sweepRuns(t.Context(), time.Now().Add(2*keepEnded))
	pods, _ := a.list(t)
	check(t, len(pods) == 2 && pods[0].Name == "hutch-lasting" && pods[1].Name == "hutch-running", "only the one has gone", len(pods))
}

func newState(t *testing.T, more string) string {
	state := testkit.TempDir(t)
	testkit.Write(t, filepath.Join(state, "config.toml"), fmt.Sprintf("[kubernetes]\nguest-image = %q\n%s\n", settings.GuestImage, more))
	return state
}

func eachWarmPodGoesToOneSandbox(t *testing.T, a apiServer) {
	a.report(t, running)
	host, usual := keeper.Host{Store: &store.Store{Dir: newState(t, "warm = 2")}}, policy.Policy{Backend: "kubernetes:" + shape.Image}
	filling, stop := context.WithCancel(t.Context())
	var replicas sync.WaitGroup
	for range 2 {
		replicas.Go(func() { KeepWarm(filling, host, usual, slog.New(slog.DiscardHandler)) })
	}
	warm := settings
	warm.Warm = 2
	c, err := connect(warm)
	testkit.Check(t, err)
	testkit.Eventually(t, "the pool is full", func() bool {
		pods, claims := a.list(t)
		return len(pods) >= 2 && len(pods) == len(claims) && !slices.ContainsFunc(pods, func(p v1.Pod) bool { return !runs(&p) })
	})
	stop()
	replicas.Wait()
	testkit.Check(t, c.tend(t.Context(), shape))
	a.has(t, 2, 2)
	before, stale := a.list(t)

	larger := newOrder(pod.Start, "larger")
	larger.Settings, larger.Shape.Memory = warm, 4<<30
	check(t, do(t, larger).Ticket.Pod == "hutch-larger", "another shape gets a pod of its own", larger)
	tickets := make([]pod.Ticket, 4)
	for i := range tickets {
		replicas.Go(func() {
			order := newOrder(pod.Start, fmt.Sprint("rival", i))
			order.Settings = warm
			answer, err := try(t.Context(), order)
			check(t, err == nil && !answer.Adopted, "it starts", err)
			tickets[i] = answer.Ticket
		})
	}
	replicas.Wait()
	for _, p := range before {
		takers := slices.DeleteFunc(slices.Clone(tickets), func(ticket pod.Ticket) bool { return ticket.UID != string(p.UID) })
		check(t, len(takers) == 1, "one has the warm pod "+p.Name, tickets)
	}
	// As a replica would that has yet to see it taken.
	testkit.Check(t, c.discard(t.Context(), stale[0]))
	a.has(t, 5, 5)
	testkit.Check(t, c.tend(t.Context(), shape))
	a.has(t, 7, 7)
	c.Warm = 0
	testkit.Check(t, c.tend(t.Context(), shape))
	a.has(t, 5, 5)
}

var wholeSuite = flag.Bool("suite", false, "run the conformance suite on the stand-in node, which takes minutes")

func onAStandInNode(t *testing.T, a apiServer) {
	a.startNode(t)
	pods := backendtest.Pods{Image: shape.Image, GuestImage: settings.GuestImage, Namespace: namespace}
	t.Run("lasting", pods.RunLasting)
	t.Run("ADeletedPodEndsItsRun", func(t *testing.T) {
		t.Setenv(pod.ClerkVariable, testkit.Build(t, "cmd/hutchd", false))
		t.Setenv("HOME", testkit.TempDir(t))
		client, err := hutch.Open(hutch.Options{Program: testkit.Hutch(t), StateDir: newState(t, "")})
		testkit.Check(t, err)
		_, err = client.Run(t.Context(), hutch.Policy{Backend: "kubernetes:" + shape.Image}, hutch.Command{Args: []string{"sh", "-c", "echo; sleep 60"}, Stdout: onWrite(func() error {
			return a.admin.pods.DeleteCollection(t.Context(), meta.DeleteOptions{}, meta.ListOptions{})
		})})
		says(t, err, "ended unexpectedly", "its pod was deleted")
	})
	if *wholeSuite {
		t.Run("suite", pods.Run)
	}
	testkit.Eventually(t, "nothing is left", func() bool {
		pods, claims := a.list(t)
		return len(pods)+len(claims) == 0
	})
}

type onWrite func() error

func (do onWrite) Write(data []byte) (int, error) { return len(data), do() }

func createThatFailsLeavesNoSandbox(t *testing.T, a apiServer) {
	a.report(t, noRoom)
	hutchd := testkit.Build(t, "cmd/hutchd", false)
	t.Setenv("HOME", testkit.TempDir(t))
	t.Setenv("PATH", testkit.TempDir(t))
	alone := testkit.Write(t, filepath.Join(testkit.TempDir(t), "hutch"), "#!")
	testkit.Write(t, alone, testkit.Read(t, testkit.Hutch(t)))
	create := func(state, image string) error {
		client, err := hutch.Open(hutch.Options{Program: alone, StateDir: state})
		testkit.Check(t, err)
		failure := client.Create(t.Context(), "one", hutch.Policy{Backend: "kubernetes:" + image}, hutch.CreateOptions{})
		all, err := client.List(t.Context())
		check(t, err == nil && len(all) == 0, "there is no sandbox", all)
		a.has(t, 0, 0)
		return failure
	}
	state := newState(t, `queue = "0s"`)
	says(t, create(state, shape.Image), "needs hutchd", pod.ClerkVariable)
	t.Setenv(pod.ClerkVariable, hutchd)
	says(t, create(state, "two words"), "cannot name an image")
	says(t, create(testkit.TempDir(t), shape.Image), "kubernetes.guest-image is not set")
	says(t, create(newState(t, "warm = -1"), shape.Image), "kubernetes.warm must be")
	err := create(state, shape.Image)
	check(t, hint.Is(err, hint.Busy), "it is busy", err)
	says(t, err, "Insufficient memory", "kubernetes.queue")
	t.Setenv("KUBECONFIG", "kubeconfig")
	says(t, create(state, shape.Image), "KUBECONFIG names kubeconfig")
}
