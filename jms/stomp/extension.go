package stomp

import (
	"strconv"

	wire "github.com/petrel/petrel/internal/wire/stomp"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

var _ driver.ExtendedConsumer = (*consumer)(nil)

func (c *conn) Extended() bool { return c.extended }

func numberHeader(name string, n int64) wire.Header { return header(name, strconv.FormatInt(n, 10)) }

func (s *consumer) Retry(tag driver.Tag, retry driver.Retry, receipt driver.Receipt) error {
	r := drivers.WireRetry(retry)
	return s.conn.postExtension(wire.Nack, receipt, header(wire.HeaderID, tag.(string)),
		header(wire.HeaderRetry, r.Mode), numberHeader(wire.HeaderFailures, int64(r.Failures)), numberHeader(wire.HeaderWait, r.Delay))
}

func (s *consumer) Replay(tag driver.Tag, receipt driver.Receipt) error {
	return s.conn.postExtension(wire.Nack, receipt, header(wire.HeaderID, tag.(string)), header(wire.HeaderReplay, "true"))
}

func (s *consumer) SetWindowBytes(bytes int64) error {
	return s.conn.postExtension(wire.Subscribe, nil, header(wire.HeaderResize, s.id), numberHeader(wire.HeaderWindowBytes, bytes))
}

// postExtension refuses on another broker, which would take a retry for a plain NACK.
func (c *conn) postExtension(command wire.Command, receipt driver.Receipt, headers ...wire.Header) error {
	if !c.extended {
		return drivers.ErrNotExtended
	}
	if receipt != nil {
		headers = append(headers, numberHeader(wire.HeaderReceipt, c.expect(receipt)))
	}
	return c.post(command, headers...)
}
