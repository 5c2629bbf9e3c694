package vm

import "github.com/hutch/hutch/internal/confine"

func olderSyscalls() (rules []confine.Rule, allowed []uint32) { return nil, nil }
