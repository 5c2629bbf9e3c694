//go:build unix

package store

import "os"

func makePrivate(dir string) error { return os.MkdirAll(dir, 0o700) }
