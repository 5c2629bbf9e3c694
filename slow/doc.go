// Package slow tests hutch on hosts that the developer's machine cannot be, by
// booting them in an emulator with no network device, and runs the Windows build under Wine.
// The tests have the build tag slow; .ci/slow builds the guest and runs them.
//
// They prove what is enforced, and nothing about speed.
package slow
