package kubernetes

import (
	"testing"

	authentication "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/backend/pod"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/lasting"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/testkit"
)

func failedPullKeepsAKnownVolume(t *testing.T, a apiServer) {
	startAndStop := func(order pod.Order) {
		t.Run("with the image", func(t *testing.T) {
			a.report(t, running)
			do(t, order)
			do(t, newOrder(pod.Stop, "one"))
		})
	}
	wake := withTicket(pod.Start, pod.Ticket{})
	startAndStop(newOrder(pod.Start, "one"))
	t.Run("without", func(t *testing.T) {
		a.report(t, sandboxIs(v1.PodPending, v1.ContainerState{Waiting: &v1.ContainerStateWaiting{Reason: "ErrImagePull"}}))
		_, err := try(t.Context(), wake)
		says(t, err, "cannot pull "+shape.Image, "files are kept")
		// A client that is told "not found" takes the sandbox for gone.
		check(t, err != nil && pod.Failed(err).Reason == hint.Unavailable, "the reason is "+hint.Unavailable, err)
		a.has(t, 0, 1)
	})
	startAndStop(wake)
}

// signInUnableToDelete is signIn for an account that can make pods and claims, and remove none.
func (a apiServer) signInUnableToDelete(t *testing.T) {
	const rbac, metadata = "apiVersion: rbac.authorization.k8s.io/v1", "metadata: {name: maker, namespace: " + namespace + "}"
	a.create(t, "{apiVersion: v1, kind: ServiceAccount, "+metadata+"}")
	a.create(t, "{"+rbac+", kind: Role, "+metadata+", rules: [{apiGroups: [''], resources: [pods, persistentvolumeclaims], verbs: [create, get, list, update]}]}")
	a.create(t, "{"+rbac+", kind: RoleBinding, "+metadata+", roleRef: {kind: Role, name: maker}, subjects: [{kind: ServiceAccount, name: maker}]}")
	token, err := a.admin.api.ServiceAccounts(namespace).CreateToken(t.Context(), "maker", &authentication.TokenRequest{}, meta.CreateOptions{})
	testkit.Check(t, err)
	a.signIn(t, token.Status.Token)
	c, err := connect(settings)
	testkit.Check(t, err)
	testkit.Eventually(t, "its Role is in force", func() bool {
		_, err := c.claimsWith(t.Context(), "")
		return err == nil
	})
}

func podWithoutAKeeperIsNotForgotten(t *testing.T, a apiServer) {
	t.Setenv(pod.ClerkVariable, testkit.Build(t, "cmd/hutchd", false))
	t.Setenv("HOME", testkit.TempDir(t))
	t.Setenv("PATH", testkit.TempDir(t))
	host := keeper.Host{Store: &store.Store{Dir: newState(t, `queue = "0s"`)}, Program: testkit.Hutch(t)}
	client, err := hutch.Open(hutch.Options{Program: host.Program, StateDir: host.Store.Dir})
	testkit.Check(t, err)
	// Impose is how a member who leaves has their sandboxes frozen.
	freeze := func() error {
		return lasting.Sandbox{Host: host, Name: "frozen", Notify: func(string) {}}.Impose(t.Context(), "its owner has left", func(*store.Spec, *store.State) {})
	}

	if !t.Run("while nothing can be deleted", func(t *testing.T) {
		a.signInUnableToDelete(t)
		a.report(t, noRoom)
		var spec store.Spec
		for _, name := range []string{"draft", "frozen"} {
			says(t, client.Create(t.Context(), name, hutch.Policy{Backend: "kubernetes:" + shape.Image}, hutch.CreateOptions{}), "cannot be scheduled")
			if spec, err = host.Store.Folder(name).AnySpec(); err != nil || !spec.Draft {
				t.Fatalf("no draft leads to the volume of %q: %v", name, err)
			}
		}
		// With that, it is a sandbox whose pod has outlived its keeper.
		spec.Draft = false
		testkit.Check(t, host.Store.Folder("frozen").WriteSpec(spec))
		left := lasting.SweepDrafts(t.Context(), host)
		check(t, len(left) == 1, "a sweep reports the draft", left)
		says(t, freeze(), "delete its pod", "cannot delete")
		a.has(t, 2, 2)
	}) {
		return
	}
	left := lasting.SweepDrafts(t.Context(), host)
	check(t, len(left) == 0, "a sweep removes the draft's", left)
	a.has(t, 1, 1)
	testkit.Check(t, freeze())
	a.has(t, 0, 1)
}
