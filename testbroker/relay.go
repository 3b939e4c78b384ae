package testbroker

import (
	"context"
	"errors"
	"slices"
)

// relay is an outbox, whose package a program should link only by importing it.
type relay interface {
	Empty(context.Context) (bool, error)
}

// watchRelays has Settle wait for the outboxes that r is or runs, until stop is called.
func (b *Broker) watchRelays(r Runner) (stop func()) {
	var relays []relay
	if box, ok := r.(relay); ok {
		relays = append(relays, box)
	}
	if app, ok := r.(interface {
		Runners() []interface{ Run(context.Context) error }
	}); ok {
		for _, runner := range app.Runners() {
			if box, ok := runner.(relay); ok {
				relays = append(relays, box)
			}
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.relays = append(b.relays, &relays)
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.relays = slices.DeleteFunc(b.relays, func(other *[]relay) bool { return other == &relays })
	}
}

var errUnsent = errors.New("an outbox has messages that its relay has yet to send")

// unsent is nil while a fault may keep a relay from emptying its outbox.
func (b *Broker) unsent(ctx context.Context) error {
	if b.faults.stopSends() {
		return nil
	}
	b.mu.Lock()
	all := slices.Clone(b.relays)
	b.mu.Unlock()
	for _, relays := range all {
		for _, box := range *relays {
			if empty, err := box.Empty(ctx); err != nil {
				return err
			} else if !empty {
				return errUnsent
			}
		}
	}
	return nil
}
