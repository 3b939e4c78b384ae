// Package mqtt lets package jms speak MQTT 3.1.1. Import it for its effect:
//
//	import _ "github.com/petrel/petrel/jms/mqtt"
//
// MQTT has topics and bodies, and little else: queues, headers, properties,
// selectors and transactions are refused with jms.ErrUnsupported. The topic
// "sensors.*.temperature" is MQTT's "sensors/+/temperature".
//
// It serves mqtt://, mqtt+ssl://, mqtt+ws:// and mqtt+wss:// URLs, with these options:
//
//	mqtt.qos                 1 (the default) or 2, for subscriptions and for persistent or confirmed sends
//	mqtt.retain              whether the broker keeps each topic's last message for later subscribers
//	mqtt.topics              jms (the default) translates names; verbatim takes them as MQTT's own
//	mqtt.keepAlive           whole seconds; 30s by default, 0 for none
//	mqtt.version             3.1.1 (the default) or 3.1
//	wireFormat.maxFrameSize  the longest packet, in bytes; 100 MiB by default
package mqtt

import (
	"context"
	"fmt"
	"math"
	"net"
	"strings"
	"time"

	wire "github.com/petrel/petrel/internal/wire/mqtt"
	"github.com/petrel/petrel/jms/driver"
)

func init() { driver.Register("mqtt", newEndpoint) }

type endpoint struct {
	dial          func(context.Context) (net.Conn, error)
	qos           wire.QoS
	retain        bool
	verbatim      bool
	keepAlive     time.Duration
	level         uint
	maxPacketSize int
}

func newEndpoint(target driver.Target) (driver.Endpoint, error) {
	e := &endpoint{dial: target.Dial, qos: wire.AtLeastOnce, keepAlive: 30 * time.Second, level: wire.Level311, maxPacketSize: 100 << 20}
	options := target.Options
	var choice string
	if options.OneOf("mqtt.qos", &choice, "1", "2") && choice == "2" {
		e.qos = wire.ExactlyOnce
	}
	if options.OneOf("mqtt.version", &choice, "3.1.1", "3.1") && choice == "3.1" {
		e.level = wire.Level31
	}
	e.verbatim = options.OneOf("mqtt.topics", &choice, "jms", "verbatim") && choice == "verbatim"
	options.Bool("mqtt.retain", &e.retain)
	options.Duration("mqtt.keepAlive", &e.keepAlive)
	if e.keepAlive%time.Second != 0 || e.keepAlive > math.MaxUint16*time.Second {
		options.Reject("mqtt.keepAlive", "it must be a whole number of seconds up to 65535, such as 30s")
	}
	options.Int("wireFormat.maxFrameSize", &e.maxPacketSize, 1)
	e.maxPacketSize = min(e.maxPacketSize, wire.MaxRemainingLength)
	return e, nil
}

// Capabilities includes PrefetchChanges because the window is the driver's own.
func (*endpoint) Capabilities() driver.Capabilities {
	return driver.DurableSubscriptions | driver.PrefetchChanges
}

// topicOf returns the MQTT topic or filter for d, which check must accept.
func (e *endpoint) topicOf(d driver.Destination, check func(string) error) (string, error) {
	topic := d.Name
	if !e.verbatim {
		if strings.ContainsAny(topic, "/+#") {
			return "", fmt.Errorf(`%w: write %q as %q, or set mqtt.topics=verbatim in the URL to use MQTT's own names`,
				driver.ErrInvalidDestination, topic, wire.Translate(topic))
		}
		topic = wire.Translate(topic)
	}
	if err := check(topic); err != nil {
		return "", fmt.Errorf("%w: %w", driver.ErrInvalidDestination, err)
	}
	return topic, nil
}

func (e *endpoint) destinationOf(topic string) driver.Destination {
	if !e.verbatim {
		topic = wire.Translate(topic)
	}
	return driver.Destination{Kind: driver.Topic, Name: topic}
}

func unsupported(what driver.Capabilities) error {
	return fmt.Errorf("%w: MQTT has no %s", driver.ErrUnsupported, what)
}
