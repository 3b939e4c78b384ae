// Package openwire is package jms's driver for OpenWire, the native protocol of
// Petrel and ActiveMQ. Package jms always links it, so programs need not.
package openwire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/jms/driver"
)

const (
	// oldestVersion is the first that can mark a connection as reconnected and
	// carry a dead-letter cause.
	oldestVersion = 7
	// smallestCache is the least that Java's eviction loop survives.
	smallestCache = 100
	largestCache  = 16383
)

func init() { driver.Register("openwire", open) }

type endpoint struct {
	dial   func(context.Context) (net.Conn, error)
	format wire.Format
}

func open(target driver.Target) (driver.Endpoint, error) {
	f, o := wire.DefaultFormat(), target.Options
	if o.Int("wireFormat.version", &f.Version, oldestVersion) && f.Version > wire.Version {
		o.Reject("wireFormat.version", fmt.Sprintf("the newest version is %d", wire.Version))
	}
	o.Bool("wireFormat.tightEncodingEnabled", &f.Tight)
	o.Bool("wireFormat.cacheEnabled", &f.Cache)
	if o.Int("wireFormat.cacheSize", &f.CacheSize, smallestCache) && f.CacheSize > largestCache {
		o.Reject("wireFormat.cacheSize", fmt.Sprintf("the largest cache is %d", largestCache))
	}
	o.Bool("wireFormat.stackTraceEnabled", &f.StackTrace)
	o.Bool("wireFormat.tcpNoDelayEnabled", &f.TCPNoDelay)
	o.Int64("wireFormat.maxFrameSize", &f.MaxFrameSize, 1)
	if enabled := true; o.Bool("wireFormat.maxFrameSizeEnabled", &enabled) && !enabled {
		f.MaxFrameSize = 0
	}
	o.Duration("wireFormat.maxInactivityDuration", &f.MaxInactivity)
	o.Duration("wireFormat.maxInactivityDurationInitalDelay", &f.InitialDelay)
	if enabled := true; o.Bool("useInactivityMonitor", &enabled) && !enabled {
		f.MaxInactivity = 0
	}
	f.MaxInactivity, f.InitialDelay = max(f.MaxInactivity, 0), max(f.InitialDelay, 0)
	o.Ignore("frames always state their size", "wireFormat.sizePrefixDisabled")
	o.Ignore("each side sends keep-alives whenever the inactivity check is on", "useKeepAlive", "keepAliveResponseRequired")
	return &endpoint{dial: target.Dial, format: f}, nil
}

func (*endpoint) Capabilities() driver.Capabilities { return driver.AllCapabilities }

func (e *endpoint) Connect(ctx context.Context, login driver.Login, events driver.Events) (driver.Conn, error) {
	socket, err := e.dial(ctx)
	if err != nil {
		return nil, err
	}
	source := &watchedReader{source: socket}
	reader := wire.NewReader(source)
	format, err := e.negotiate(ctx, socket, reader)
	if err != nil {
		socket.Close()
		return nil, err
	}
	c := start(socket, source, reader, format, wire.ConnectionID(login.ConnectionID), events)
	if err := c.logIn(ctx, login); err != nil {
		c.stop()
		return nil, err
	}
	return c, nil
}

func (e *endpoint) negotiate(ctx context.Context, socket net.Conn, reader *wire.Reader) (wire.Format, error) {
	interrupt := context.AfterFunc(ctx, func() { socket.Close() })
	_, err := socket.Write(e.format.AppendOffer(nil))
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
