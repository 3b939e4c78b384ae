package stomp

import (
	"strconv"

	wire "github.com/petrel/petrel/internal/wire/stomp"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

var _ driver.ExtendedConsumer = (*consumer)(nil)

// extendedCapabilities come with Petrel's extensions.
const extendedCapabilities = driver.PrefetchChanges

func (c *conn) Extended() bool { return c.extended }

func numberHeader(name string, n int64) wire.Header { return header(name, strconv.FormatInt(n, 10)) }

func (s *consumer) Retry(tag driver.Tag, retry driver.Retry, receipt driver.Receipt) error {
	if retry.Mode != driver.RetryKeep {
		if err := s.follow(driver.Withdrawn, tag); err != nil {
			return err
		}
	}
	r := drivers.WireRetry(retry)
	return s.conn.postExtension(wire.Nack, receipt, header(wire.HeaderID, tag.(string)),
		header(wire.HeaderRetry, r.Mode), numberHeader(wire.HeaderFailures, int64(r.Failures)), numberHeader(wire.HeaderWait, r.Delay))
}

func (s *consumer) Replay(tag driver.Tag, receipt driver.Receipt) error {
	if err := s.follow(driver.Withdrawn, tag); err != nil {
		return err
	}
	return s.conn.postExtension(wire.Nack, receipt, header(wire.HeaderID, tag.(string)), header(wire.HeaderReplay, "true"))
}

func (s *consumer) SetPrefetch(prefetch int) error {
	if err := s.conn.require(driver.PrefetchChanges | drivers.When(prefetch == 0, driver.Pulling)); err != nil {
		return err
	}
	s.prefetch = prefetch
	return s.resize()
}

func (s *consumer) resize() error {
	window := int64(s.prefetch + len(s.delivered))
	return s.conn.postExtension(wire.Subscribe, nil, header(wire.HeaderResize, s.id), numberHeader(wire.HeaderPrefetch, window))
}

// follow widens the window by what the program holds, and narrows it again when those are settled.
func (s *consumer) follow(kind driver.AckKind, tags ...driver.Tag) error {
	before := len(s.delivered)
	if !s.conn.extended || before == 0 && kind != driver.Delivered {
		return nil
	}
	for _, tag := range tags {
		if kind == driver.Delivered {
			s.delivered[tag.(string)] = struct{}{}
		} else {
			delete(s.delivered, tag.(string))
		}
	}
	if len(s.delivered) == before {
		return nil
	}
	return s.resize()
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
