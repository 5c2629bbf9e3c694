// Package firecracker runs machines with Firecracker, on Linux with KVM.
//
// It is not yet run for real. Its tests drive a stand-in, and TestRequestsFitTheDescription holds the requests against Firecracker's published API.
package firecracker

// Monitor implements vm.Monitor. Its machines implement vm.Saver.
type Monitor struct{}
