// Package winjob holds processes in a Windows job object, which limits them together and ends them when it is closed
// or its owner dies. It is empty on other systems.
package winjob
