// Package stomp lets package jms speak STOMP 1.1 and 1.2. Import it for its effect:
//
//	import _ "github.com/petrel/petrel/jms/stomp"
//
// It serves stomp://, stomp+ssl://, ws:// and wss:// URLs, with these options:
//
//	stomp.dialect            activemq (also Petrel), artemis, rabbitmq or plain; by default the broker's name decides
//	stomp.host               the virtual host; by default the URL's host, or "/" for RabbitMQ
//	stomp.maps               false stops ActiveMQ from rendering maps and objects as XML, so that they have no body
//	stomp.heartBeat          the interval in both directions; 10s by default, 0 for none
//	wireFormat.maxFrameSize  the longest frame, in bytes; 100 MiB by default
package stomp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/petrel/petrel/internal/wire/extension"
	wire "github.com/petrel/petrel/internal/wire/stomp"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
	"github.com/petrel/petrel/jms/internal/heartbeat"
)

func init() { driver.Register("stomp", newEndpoint) }

type endpoint struct {
	dial func(context.Context) (net.Conn, error)
	// dialect is nil unless the URL names one.
	dialect      *dialect
	host         string
	hostGiven    bool
	maps         bool
	heartBeat    time.Duration
	maxFrameSize int
}

func newEndpoint(target driver.Target) (driver.Endpoint, error) {
	e := &endpoint{dial: target.Dial, host: target.Host, maps: true, heartBeat: 10 * time.Second, maxFrameSize: 100 << 20}
	var name string
	target.Options.OneOf("stomp.dialect", &name, slices.Sorted(maps.Keys(dialects))...)
	e.dialect = dialects[name]
	if e.dialect == rabbitMQ {
		e.host = rabbitDefaultHost
	}
	e.hostGiven = target.Options.String("stomp.host", &e.host)
	target.Options.Bool("stomp.maps", &e.maps)
	target.Options.Duration("stomp.heartBeat", &e.heartBeat)
	e.heartBeat = max(e.heartBeat, 0)
	target.Options.Int("wireFormat.maxFrameSize", &e.maxFrameSize, 1)
	return e, nil
}

// Capabilities are Petrel's unless the URL names a dialect.
func (e *endpoint) Capabilities() driver.Capabilities {
	return cmp.Or(e.dialect, activeMQ).Capabilities | drivers.When(e.dialect == nil, extendedCapabilities)
}

func (e *endpoint) Connect(ctx context.Context, login driver.Login, events driver.Events) (driver.Conn, error) {
	if strings.ContainsAny(login.User+login.Password+login.ClientID+e.host, "\r\n\x00") {
		return nil, fmt.Errorf("%w: STOMP cannot carry a line break or NUL in a login, client id or host", driver.ErrInvalidOption)
	}
	c, err := e.connect(ctx, e.host, login, events)
	if !e.hostGiven && isUnknownVirtualHost(err) {
		c, err = e.connect(ctx, rabbitDefaultHost, login, events)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (e *endpoint) connect(ctx context.Context, host string, login driver.Login, events driver.Events) (*conn, error) {
	socket, err := e.dial(ctx)
	if err != nil {
		return nil, err
	}
	watch := &heartbeat.Watch{Conn: socket}
	reader := wire.NewReader(watch, e.maxFrameSize)
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	agreed, err := e.handshake(socket, reader, host, login)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		socket.Close()
		return nil, err
	}
	reader.Version, watch.Interval = agreed.version, agreed.heartBeat.Receive
	reader.SkipUpTo = drivers.MaxSkipped
	agreed.another = func(ctx context.Context) (*conn, error) { return e.connect(ctx, host, login, unheeded{}) }
	return startConn(socket, reader, agreed, events), nil
}

// terms are what a handshake settles.
type terms struct {
	version          wire.Version
	heartBeat        wire.HeartBeat
	dialect          *dialect
	petrel, extended bool
	// xmlMaps says that the broker is asked to render maps as XML.
	xmlMaps      bool
	maxFrameSize int
	// another makes a second connection like this one.
	another func(context.Context) (*conn, error)
}

func (e *endpoint) handshake(socket net.Conn, reader *wire.Reader, host string, login driver.Login) (terms, error) {
	offer := wire.HeartBeat{Send: e.heartBeat, Receive: e.heartBeat}
	hello := wire.Encode(nil, wire.V12, wire.Connect)
	hello.Header(wire.HeaderAcceptVersion, "1.1,1.2")
	hello.Header(wire.HeaderHost, host)
	hello.Header(wire.HeaderHeartBeat, offer.String())
	hello.Header(wire.HeaderSoftRefusals, "true")
	hello.Header(wire.HeaderConnectionID, login.ConnectionID)
	hello.Int(wire.HeaderExtensions, extension.Version)
	hello.Optional(wire.HeaderLogin, login.User)
	hello.Optional(wire.HeaderPasscode, login.Password)
	hello.Optional(wire.HeaderClientID, login.ClientID)
	if _, err := socket.Write(hello.End(nil)); err != nil {
		return terms{}, drivers.Lost(err)
	}
	answer, err := reader.Read()
	switch {
	case errors.Is(err, wire.ErrMalformed):
		return terms{}, fmt.Errorf("%w: %s does not speak STOMP: %w", driver.ErrProtocol, socket.RemoteAddr(), err)
	case err != nil:
		return terms{}, drivers.Lost(fmt.Errorf("%s gave no answer to STOMP's CONNECT: %w", socket.RemoteAddr(), err))
	case answer.Command == wire.Error:
		return terms{}, loginRefusal(answer)
	case answer.Command != wire.Connected:
		return terms{}, fmt.Errorf("%w: the broker answered CONNECT with %s", driver.ErrProtocol, answer.Command)
	}
	version, _ := wire.Negotiate(answer.Get(wire.HeaderVersion))
	if version < wire.V11 {
		return terms{}, fmt.Errorf("%w: the broker speaks neither STOMP 1.1 nor 1.2", driver.ErrProtocol)
	}
	theirs, err := wire.ParseHeartBeat(answer.Get(wire.HeaderHeartBeat))
	if err != nil {
		return terms{}, fmt.Errorf("%w: %w", driver.ErrProtocol, err)
	}
	server, _, _ := strings.Cut(answer.Get(wire.HeaderServer), "/")
	return terms{
		version:      version,
		heartBeat:    offer.Agree(theirs),
		dialect:      cmp.Or(e.dialect, dialectOf(server)),
		petrel:       server == "Petrel",
		extended:     answer.Get(wire.HeaderExtensions) == strconv.Itoa(extension.Version),
		xmlMaps:      e.maps && server == "ActiveMQ",
		maxFrameSize: e.maxFrameSize,
	}, nil
}
