package main

import (
	"context"
	"errors"
	"slices"
)

// scope holds what one run has opened, and ends at its first failure.
type scope struct {
	context.Context
	fail    context.CancelCauseFunc
	closers []func() error
}

// within runs work, closes what it opened, and returns all that went wrong.
func within(ctx context.Context, work func(*scope) error) error {
	s := &scope{}
	s.Context, s.fail = context.WithCancelCause(ctx)
	defer s.fail(nil)
	s.check(work(s))
	for _, closer := range slices.Backward(s.closers) {
		s.check(closer())
	}
	return context.Cause(s)
}

func (s *scope) check(err error) {
	if err != nil {
		s.fail(err)
	}
}

func (s *scope) atEnd(closer func() error) { s.closers = append(s.closers, closer) }

// background runs a listener until the scope closes.
func (s *scope) background(run func(context.Context) error) {
	ctx, stop := context.WithCancel(s)
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := run(ctx); err != nil {
			s.fail(err)
		} else if ctx.Err() == nil {
			s.fail(errors.New("a listener ended by itself"))
		}
	}()
	s.atEnd(func() error {
		stop()
		<-done
		return nil
	})
}
