// Package e2e tests the built hutch program as people use it: with real shells,
// toolchains and agents, and with mocks only for models and remote hosts.
package e2e
