package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
)

// How long to wait for the first advisory, and for each later one.
const (
	advisoryWait  = time.Second
	advisoryQuiet = 250 * time.Millisecond
)

// requireQueue keeps a command from creating the queue that it reads. Petrel refuses that to
// a client that is [connectionFlags.asCommand], but ActiveMQ has to be asked which queues it has.
func (f connectionFlags) requireQueue(ctx context.Context, conn *jms.Connection, name string) error {
	if framework.Extended(conn) {
		return nil
	}
	var missing []address.Address
	f.ClientID = ""
	// A refusal may end a connection, so the question has its own. If the broker will not tell, the command goes ahead.
	_ = f.withSession(ctx, streams{err: io.Discard}, jms.AutoAcknowledge, func(session *jms.Session) (err error) {
		missing, err = missingQueues(ctx, session, slices.DeleteFunc(address.Queue(name).Parts(), address.Address.IsWildcard))
		return err
	})
	if len(missing) > 0 {
		return fmt.Errorf("%w: there is no queue %q", jms.ErrInvalidDestination, missing[0].Name)
	}
	return nil
}

// missingQueues returns the wanted queues that the advisories do not list. With an error it returns none.
func missingQueues(ctx context.Context, session *jms.Session, wanted []address.Address) ([]address.Address, error) {
	queues, err := session.NewConsumer(ctx, jms.QueueAdvisories())
	if err != nil {
		return nil, err
	}
	// This topic reports at least the asker, after the queues, unless advisories are off.
	connections, err := session.NewConsumer(ctx, jms.ConnectionAdvisories())
	if err != nil {
		return nil, err
	}
	if _, err := nextAdvisory(ctx, connections, advisoryWait); err != nil {
		return nil, err
	}
	for len(wanted) > 0 {
		advisory, err := nextAdvisory(ctx, queues, advisoryQuiet)
		if errors.Is(err, context.DeadlineExceeded) {
			break
		} else if err != nil {
			return nil, err
		}
		wanted = slices.DeleteFunc(wanted, func(a address.Address) bool { return a.Name == advisory.Destination.Name() })
	}
	return wanted, nil
}

func nextAdvisory(ctx context.Context, consumer *jms.Consumer, wait time.Duration) (jms.Advisory, error) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	m, err := consumer.Receive(ctx)
	if err != nil {
		return jms.Advisory{}, err
	}
	advisory, ok := m.Advisory()
	if !ok {
		return advisory, jms.ErrUnsupported
	}
	return advisory, nil
}
