package amqp_test

import (
	"testing"
	"testing/synctest"

	wire "github.com/petrel/petrel/internal/wire/amqp"
)

func TestEchoesDoNotPileUpBehindAClosedWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t)
		s.publish("q", text("m"))
		c := s.connectAs(wire.Open{ContainerID: "c"}, 0)
		handle := c.attach(wire.Attach{Name: "link", Role: wire.Receiver, Source: source("q")}).Handle
		flow := wire.Flow{Handle: wire.Some(handle), LinkCredit: wire.Some[uint32](1)}
		c.send(flow)
		synctest.Wait() // until the delivery waits for the window
		for range 100 {
			flow.Echo = true
			c.send(flow)
		}
		c.quiet()
		c.send(wire.Flow{IncomingWindow: 1})
		c.receive()
		expect[wire.Flow](c, wire.KindFlow)
		c.quiet()
	})
}
