// Package openwire is package jms's driver for OpenWire, the native protocol of
// Petrel and ActiveMQ. Package jms always links it, so programs need not.
package openwire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/internal/uri"
	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

// oldestVersion is the first that can mark a connection as reconnected and
// carry a dead-letter cause.
const oldestVersion = 7

func init() { driver.Register("openwire", open) }

type endpoint struct {
	dial   func(context.Context) (net.Conn, error)
	format wire.Format
	// dialect is nil unless the URL names the broker.
	dialect *dialect
}

func open(target driver.Target) (driver.Endpoint, error) {
	// The broker reads the same options with the same code, from the real type.
	f, o := wire.DefaultFormat(), target.Options.(*uri.Options)
	f.ReadOptions(o)
	f.Extended = true
	if f.Version < oldestVersion {
		o.Reject("wireFormat.version", fmt.Sprintf("the oldest version is %d", oldestVersion))
	}
	o.Int64("wireFormat.maxFrameSize", &f.MaxFrameSize, 1)
	if enabled := true; o.Bool("useInactivityMonitor", &enabled) && !enabled {
		f.MaxInactivity = 0
	}
	o.Ignore("each side sends keep-alives whenever the inactivity check is on", "useKeepAlive", "keepAliveResponseRequired")
	o.Ignore("wireFormat.maxInactivityDuration sets the inactivity check", "readCheckTime", "writeCheckTime", "initialDelayTime")
	o.Ignore("jms.connectResponseTimeout bounds the handshake", "connectAttemptTimeout", "negotiateTimeout")
	o.Ignore(fmt.Sprintf("the oldest version is always %d", oldestVersion), "minmumWireFormatVersion")
	o.Ignore("the client describes itself", "wireFormat.host", "wireFormat.providerName", "wireFormat.providerVersion",
		"wireFormat.platformDetails", "wireFormat.includePlatformDetails")
	var broker string
	o.OneOf("openwire.broker", &broker, slices.Sorted(maps.Keys(dialects))...)
	return &endpoint{dial: target.Dial, format: f, dialect: dialects[broker]}, nil
}

func (e *endpoint) Capabilities() driver.Capabilities { return cmp.Or(e.dialect, petrel).Capabilities }

func (e *endpoint) Connect(ctx context.Context, login driver.Login, events driver.Events) (driver.Conn, error) {
	socket, err := e.dial(ctx)
	if err != nil {
		return nil, err
	}
	source := &watchedReader{source: transport.NewDirect(socket).Or(socket)}
	reader := wire.NewReader(source)
	format, err := e.negotiate(ctx, socket, reader)
	if err != nil {
		socket.Close()
		return nil, err
	}
	reader.SkipUpTo(drivers.MaxSkipped)
	c := start(socket, source, reader, format, wire.ConnectionID(login.ConnectionID), events)
	if err := c.logIn(ctx, login); err != nil {
		c.stop()
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dialect = cmp.Or(e.dialect, dialectOf(format.PeerName, c.brokerID))
	if c.dialect == artemis && login.Reconnect {
		c.alias = newAlias(c.id)
	}
	return c, nil
}

func (e *endpoint) negotiate(ctx context.Context, socket net.Conn, reader *wire.Reader) (wire.Format, error) {
	interrupt := context.AfterFunc(ctx, func() { socket.Close() })
	// A broker that knows our limit may hang up on each message over it. We skip those instead.
	offer := e.format
	offer.MaxFrameSize = 0
	_, err := socket.Write(offer.AppendOffer(nil))
	var format wire.Format
	if err == nil {
		format, err = reader.Negotiate(e.format)
	}
	switch {
	case !interrupt():
		return format, fmt.Errorf("no OpenWire greeting came: %w", ctx.Err())
	case errors.Is(err, io.EOF):
		return format, errors.New("the peer hung up without an OpenWire greeting: it may be full, or the port may be for TLS or another protocol")
	case err != nil:
		return format, readError(err)
	case format.Version < oldestVersion:
		return format, fmt.Errorf("%w: the broker speaks OpenWire %d, and the oldest supported is %d", driver.ErrProtocol, format.Version, oldestVersion)
	}
	return format, nil
}

func millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

func fromMillis(ms int64) time.Time {
	if ms <= 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}
