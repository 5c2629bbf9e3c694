// Package headstart has `hutch run` make its guest's namespaces while the program is still being initialised.
// That takes a tenth off a start: the fork has less to copy, and the other core has nothing else to do.
// Only Linux has namespaces, so elsewhere it does nothing.
package headstart
