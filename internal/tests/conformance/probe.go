package conformance

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"

	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/internal/uri"
	"github.com/petrel/petrel/jms/driver"
)

// probe is a driver's consumer, with its deliveries and receipts in the order in which they came.
type probe struct {
	driver.ExtendedConsumer
	f      *fixture
	conn   driver.Conn
	events chan event
}

// event is a delivery, or else a receipt or the consumer's loss, with its error.
type event struct {
	delivery *driver.Delivery
	err      error
}

// quiet drops a connection's events. A case notices what is missing because of them.
type quiet struct{}

func (quiet) Failed(error)              {}
func (quiet) Redirected([]string, bool) {}
func (quiet) Closed(error)              {}

func (f *fixture) driverConn() driver.Conn {
	f.Helper()
	u, err := uri.Parse(f.target.URL)
	f.NoError(err)
	options := u.Options()
	dialer, err := transport.NewDialer(u, options, nil)
	f.NoError(err)
	open, linked := driver.Lookup(string(dialer.Scheme.Protocol))
	f.True(linked)
	endpoint, err := open(driver.Target{Scheme: u.Scheme, Host: u.Host, Dial: dialer.Dial, Options: options, Logger: slog.New(slog.DiscardHandler)})
	f.NoError(err)
	conn, err := endpoint.Connect(f.ctx, driver.Login{ConnectionID: "ID:" + rand.Text()}, quiet{})
	f.NoError(err)
	f.Cleanup(func() { f.NoError(conn.Close(context.WithoutCancel(f.ctx))) })
	f.True(driver.Extended(conn))
	return conn
}

// probe subscribes to the case's queue with a prefetch of 10, unless spec says otherwise.
func (f *fixture) probe(spec driver.ConsumerSpec) *probe {
	f.Helper()
	spec.Destination = cmp.Or(spec.Destination, driver.Destination{Kind: driver.Queue, Name: f.name})
	spec.Prefetch = cmp.Or(spec.Prefetch, 10)
	p := &probe{f: f, conn: f.driverConn(), events: make(chan event, 100)}
	consumer, err := p.conn.Subscribe(f.ctx, spec, p)
	f.NoError(err)
	p.ExtendedConsumer = consumer.(driver.ExtendedConsumer)
	return p
}

func (p *probe) Deliver(d *driver.Delivery) error {
	p.events <- event{delivery: new(*d)}
	return nil
}

func (p *probe) Confirm(err error) { p.events <- event{err: err} }
func (p *probe) Lost(err error)    { p.events <- event{err: err} }
func (*probe) Drained()            {}
func (*probe) PrefetchChanged(int) {}

func (p *probe) expect(texts ...string) (got []*driver.Delivery) {
	p.f.Helper()
	for _, text := range texts {
		e := await(p.f, p.events)
		p.f.NotNil(e.delivery, "no delivery came, but an answer: %v", e.err)
		p.f.Equal(text, string(e.delivery.Body.Data))
		got = append(got, e.delivery)
	}
	return got
}

func (p *probe) expectNothing() {
	p.f.Helper()
	p.f.NoError(p.conn.Ping(p.f.ctx))
	p.f.Empty(p.events)
}

func (p *probe) receipt() error {
	p.f.Helper()
	e := await(p.f, p.events)
	p.f.Nil(e.delivery, "a delivery came in place of a receipt")
	return e.err
}

func (p *probe) ack(kind driver.AckKind, deliveries ...*driver.Delivery) {
	p.f.Helper()
	ack := driver.Ack{Kind: kind}
	for _, d := range deliveries {
		ack.Tags = append(ack.Tags, d.Tag)
	}
	p.f.NoError(p.Ack(ack))
}
