// Package amqp lets package jms speak AMQP 1.0, through go-amqp. Import it for
// its effect, and use an amqp:// or amqp+ssl:// URL:
//
//	import _ "github.com/petrel/petrel/jms/amqp"
//
// Brokers differ in their addresses and features. The driver recognises Petrel,
// ActiveMQ, Artemis and RabbitMQ when it connects, and refuses with
// ErrUnsupported what that broker would ignore. The URL option amqp.broker
// names the broker beforehand, so that the refusal comes as soon as a template
// or a listener is built. There are no transactions, because go-amqp has none.
package amqp

import (
	"context"
	"maps"
	"slices"
	"time"

	goamqp "github.com/Azure/go-amqp"

	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/internal/wire/extension"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

func init() { driver.Register("amqp", newEndpoint) }

type endpoint struct {
	target driver.Target
	// broker is a key of dialects, or empty to go by what the broker calls itself.
	broker         string
	hostname       string
	idleTimeout    time.Duration
	maxFrameSize   int
	maxMessageSize int64
}

func newEndpoint(target driver.Target) (driver.Endpoint, error) {
	e := &endpoint{
		target:         target,
		hostname:       target.Host,
		idleTimeout:    time.Minute,
		maxFrameSize:   128 << 10,
		maxMessageSize: 128 << 20,
	}
	options := target.Options
	options.OneOf("amqp.broker", &e.broker, slices.Sorted(maps.Keys(dialects))...)
	options.String("amqp.vhost", &e.hostname)
	options.Duration("amqp.idleTimeout", &e.idleTimeout)
	// go-amqp takes a frame size of exactly 512 to mean its default.
	options.Int("amqp.maxFrameSize", &e.maxFrameSize, wire.MinMaxFrameSize+1)
	options.Int64("wireFormat.maxFrameSize", &e.maxMessageSize, 1)
	options.Ignore("it tunes Qpid JMS", "amqp.traceFrames", "amqp.drainTimeout", "amqp.channelMax", "amqp.allowNonSecureRedirects",
		"transport.useEpoll", "transport.useKQueue", "transport.traceBytes", "transport.useOpenSSL")
	if e.idleTimeout == 0 {
		e.idleTimeout = -1 // go-amqp's word for none
	}
	return e, nil
}

func (e *endpoint) Capabilities() driver.Capabilities {
	if e.broker == "" {
		return petrel.capabilities
	}
	return dialects[e.broker].capabilities
}

func (e *endpoint) Connect(ctx context.Context, login driver.Login, events driver.Events) (driver.Conn, error) {
	raw, err := e.target.Dial(ctx)
	if err != nil {
		return nil, err
	}
	options := &goamqp.ConnOptions{
		ContainerID:  login.ClientID,
		HostName:     e.hostname,
		IdleTimeout:  e.idleTimeout,
		MaxFrameSize: uint32(min(e.maxFrameSize, 1<<29)),
		Properties:   map[string]any{"product": wire.Product, wire.ConnectionID: login.ConnectionID, wire.Extensions: int32(extension.Version)},
		// go-amqp skips SASL unless it is chosen, and ActiveMQ requires it.
		SASLType: goamqp.SASLTypeAnonymous(),
	}
	if login.User != "" || login.Password != "" {
		options.SASLType = goamqp.SASLTypePlain(login.User, login.Password)
	}
	sock := newSocket(raw, 2*int(options.MaxFrameSize), e.maxMessageSize) // some brokers leave the header out of the count
	sock.sole = login.ClientID != ""
	// Until the handshake is over, only closing the socket interrupts it.
	stop := context.AfterFunc(ctx, sock.abort)
	defer stop()
	client, err := goamqp.NewConn(context.WithoutCancel(ctx), sock, options)
	if err != nil {
		sock.abort()
		return nil, handshakeError(ctx, err, sock.violated())
	}
	c := newConn(e, sock, client, events)
	// A broker that refuses a connection opens it first, and closes it at once.
	err = c.Ping(ctx)
	if err == nil && !stop() {
		err = drivers.Lost(ctx.Err())
	}
	if err != nil {
		c.abort()
		return nil, err
	}
	c.start()
	return c, nil
}
