package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/internal/uri"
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
	wanted := slices.DeleteFunc(address.Queue(name).Parts(), address.Address.IsWildcard)
	isOne := slices.Equal(wanted, []address.Address{address.Queue(name)})
	// A refusal may end a connection, so the question has its own.
	untold := f.withSession(ctx, streams{err: io.Discard}, jms.AutoAcknowledge, func(session *jms.Session) (err error) {
		missing, err = missingQueues(ctx, session, wanted)
		return err
	})
	if len(missing) > 0 {
		return fmt.Errorf("%w: there is no queue %q", jms.ErrInvalidDestination, missing[0].Name)
	}
	if untold == nil || !isOne || !isOpenWire(f.URL) {
		return nil
	}
	// ActiveMQ creates no queue for the browser of a composite.
	for _, err := range conn.Browse(ctx, jms.Queue(name+","+name)) {
		return err
	}
	return errEmptyOrMissing
}

// errEmptyOrMissing leaves a command with nothing to do, and only deserves a warning.
var errEmptyOrMissing = errors.New("is empty or does not exist; without its advisories the broker does not tell which")

// excuseAbsence passes over a queue that may only be empty. The standard dead-letter queue comes with the first dead letter.
func excuseAbsence(std streams, name string, err error) error {
	_, absent := errors.AsType[notFoundError](err)
	switch unsure := errors.Is(err, errEmptyOrMissing); {
	case name == policy.DefaultDeadLetterQueue && (absent || unsure || errors.Is(err, jms.ErrInvalidDestination)):
		return nil
	case unsure:
		fmt.Fprintf(std.err, "petrel: queue %q %v\n", name, errEmptyOrMissing)
		return nil
	}
	return err
}

// isOpenWire goes by the first address of a failover: URL.
func isOpenWire(url string) bool {
	u, _ := uri.Parse(url) // one that does not parse has no scheme
	for u.Composite() {
		u = u.Components[0]
	}
	scheme, err := transport.ParseScheme(u.Scheme)
	return err == nil && (scheme.Protocol == transport.OpenWire || scheme.Protocol == transport.Auto)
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
