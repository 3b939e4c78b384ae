//go:build !linux

package main

import (
	"context"
	"errors"
	"os"
)

// pipe is never made here, since only Linux is known to show what a reader has taken.
type pipe struct{}

func watchPipe(*os.File) (*pipe, error) { return nil, errors.ErrUnsupported }

func (*pipe) restore()                         {}
func (*pipe) awaitTaken(context.Context) error { return errors.ErrUnsupported }
func (*pipe) awaitClosed(context.Context) bool { return false }
