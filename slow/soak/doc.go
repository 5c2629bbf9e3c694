// Package soak takes the built programs through thousands of sandbox lives, kills their processes and fills their
// disks, and checks that nothing acknowledged is lost and that nothing is left behind.
// Its tests have the build tag slow and need root; .ci/soak runs them.
//
// The seed decides what each life does and what befalls it. The scheduler decides where exactly a kill lands, so a
// seed repeats a run's lives, and not its races. It kills processes, and never cuts the power.
package soak
