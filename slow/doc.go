// Package slow tests hutch on hosts that the developer's machine cannot be, by
// booting them in an emulator that has no way out. It also joins such a guest by ssh, and runs the Windows build under Wine.
// Another guest is the node of a Kubernetes cluster.
// The tests have the build tag slow; .ci/slow builds the guests and runs them.
//
// They prove what is enforced, and nothing about speed.
package slow
