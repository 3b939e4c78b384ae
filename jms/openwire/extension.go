package openwire

import (
	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

var _ driver.ExtendedConsumer = (*consumer)(nil)

func (c *conn) Extended() bool { return c.extended }

func (c *consumer) Retry(t driver.Tag, retry driver.Retry, receipt driver.Receipt) error {
	return c.settleOne(t.(*tag), &wire.MessageAck{AckType: wire.AckRetry, Retry: drivers.WireRetry(retry)}, receipt)
}

func (c *consumer) Replay(t driver.Tag, receipt driver.Receipt) error {
	return c.settleOne(t.(*tag), &wire.MessageAck{AckType: wire.AckReplay}, receipt)
}

func (c *consumer) settleOne(t *tag, ack *wire.MessageAck, receipt driver.Receipt) error {
	if !c.conn.extended {
		return drivers.ErrNotExtended
	}
	ack.ConsumerID, ack.Destination, ack.LastMessageID, ack.MessageCount = c.id, t.from, t.id(), 1
	return c.conn.post(ack, receipt)
}

func (c *consumer) SetWindowBytes(bytes int64) error {
	if !c.conn.extended {
		return drivers.ErrNotExtended
	}
	return c.conn.post(&wire.ConsumerControl{ConsumerID: c.id, Destination: c.from, SetsWindow: true, WindowBytes: bytes}, nil)
}
