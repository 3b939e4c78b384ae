package amqp

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	goamqp "github.com/Azure/go-amqp"

	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

// The addresses of RabbitMQ 4 declare nothing, so the driver makes queues and
// bindings through the management node, which takes HTTP-like requests.
const (
	managementNode = "/management"
	// topicExchange carries every topic, with its name as the routing key, as it does for STOMP and MQTT.
	topicExchange = "amq.topic"
)

func isTopic(d driver.Destination) bool { return d.Kind == driver.Topic || d.Kind == driver.TempTopic }

func (c *conn) queuePath(name string) string { return c.dialect.queuePrefix + c.dialect.escape(name) }

// declareQueue makes a durable queue of the virtual host's default type. It
// leaves an existing one alone, and then needs no permission to configure.
func (c *conn) declareQueue(ctx context.Context, d driver.Destination) error {
	if d.Kind != driver.Queue {
		return nil
	}
	err := c.manage(ctx, "GET", c.queuePath(d.Name), goamqp.Null{})
	if errors.Is(err, driver.ErrInvalidDestination) {
		return c.manage(ctx, "PUT", c.queuePath(d.Name), map[string]any{"durable": true})
	}
	return err
}

// declareSource returns the address to consume from. A topic's subscriber gets a
// queue of its own, which goes with it.
func (c *conn) declareSource(ctx context.Context, d driver.Destination) (string, error) {
	if !isTopic(d) {
		return c.address(d), c.declareQueue(ctx, d)
	}
	name := "subscription-" + rand.Text()
	if err := c.manage(ctx, "PUT", c.queuePath(name), map[string]any{"durable": false, "exclusive": true, "auto_delete": true}); err != nil {
		return "", err
	}
	return c.queuePath(name), c.manage(ctx, "POST", "/bindings", map[string]any{
		"source": topicExchange, "destination_queue": name, "arguments": map[string]any{},
		"binding_key": drivers.WithRestWildcard(d.Name, c.dialect.restWildcard),
	})
}

// unbind goes before a subscriber's queue does. RabbitMQ rejects a send that
// meets a queue while it is being deleted, which would trouble the publishers.
func (c *conn) unbind(ctx context.Context, address string, topic driver.Destination) error {
	queue := strings.TrimPrefix(address, c.dialect.queuePrefix)
	key := strings.TrimPrefix(c.address(topic), c.dialect.topicPrefix)
	return c.manage(ctx, "DELETE", "/bindings/src="+topicExchange+";dstq="+queue+";key="+key+";args=", goamqp.Null{})
}

// declareTemporary makes a queue that ends with the connection. A topic is only a routing key.
func (c *conn) declareTemporary(ctx context.Context, d driver.Destination) error {
	if isTopic(d) {
		return nil
	}
	return c.manage(ctx, "PUT", c.queuePath(d.Name), map[string]any{"durable": false, "exclusive": true})
}

func (c *conn) deleteTemporary(ctx context.Context, d driver.Destination) error {
	if isTopic(d) {
		return nil
	}
	return c.manage(ctx, "DELETE", c.queuePath(d.Name), goamqp.Null{})
}

// manage makes one request, on a pair of links with one name.
func (c *conn) manage(ctx context.Context, method, path string, body any) error {
	request := &goamqp.Message{Value: body, Properties: &goamqp.MessageProperties{
		MessageID: uint64(1), Subject: &method, To: &path, ReplyTo: new("$me"),
	}}
	session, wrapped, err := attach(ctx, c, func(s *goamqp.Session) (*goamqp.Message, error) { return c.exchange(s, request) })
	if err != nil {
		return err
	}
	if err := c.end(ctx, session); err != nil {
		return err
	}
	var response wire.Message
	if err := response.Decode(bytes.Join(wrapped.Data, nil)); err != nil {
		return fmt.Errorf("%w: the answer to %s %s: %w", driver.ErrProtocol, method, path, err)
	}
	status := response.Properties.Subject
	if strings.HasPrefix(status, "2") {
		return nil
	}
	refusal := &driver.BrokerError{Code: status, Text: string(decodeBody(&response, nil).Data)}
	if status == "404" {
		refusal.Kind = driver.ErrInvalidDestination
	}
	return refusal
}

// exchange returns when the session ends, if the broker does not answer.
func (c *conn) exchange(s *goamqp.Session, request *goamqp.Message) (*goamqp.Message, error) {
	ctx, name, paired := context.Background(), rand.Text(), map[string]any{"paired": true}
	settled, first := goamqp.SenderSettleModeSettled.Ptr(), goamqp.ReceiverSettleModeFirst.Ptr()
	requests, err := s.NewSender(ctx, managementNode, &goamqp.SenderOptions{
		Name: name, Properties: paired, SettlementMode: settled, RequestedReceiverSettleMode: first,
	})
	if err != nil {
		return nil, err
	}
	t := c.sock.watch(name, func() {})
	responses, err := s.NewReceiver(ctx, managementNode, &goamqp.ReceiverOptions{
		Name: name, Properties: paired, RequestedSenderSettleMode: settled, SettlementMode: first, Credit: 1,
	})
	if err != nil {
		return nil, err
	}
	// RabbitMQ ends the session if a request overtakes the credit for its answer.
	if err := c.reach(ctx, &t.limit, 1); err != nil {
		return nil, err
	}
	if err := requests.Send(ctx, request, nil); err != nil {
		return nil, err
	}
	return responses.Receive(ctx, nil)
}
