package mqtt

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/petrel/petrel/broker/internal/core"
	wire "github.com/petrel/petrel/internal/wire/mqtt"
)

// longestPlainName is the longest filter that a durable subscription's name spells out.
const longestPlainName = 200

// subscription is one filter on one connection.
type subscription struct {
	filter   string
	consumer *core.Consumer

	// Under the client's lock.
	qos wire.QoS
	// run, if not 0, is one more than the index in outbound.runs of the run
	// that this subscription's last delivery belongs to.
	run int
}

// durableName has no QoS in it, so that changing the QoS keeps the messages.
func durableName(filter string) string {
	if len(filter) > longestPlainName {
		return fmt.Sprintf("mqtt-sha256:%x", sha256.Sum256([]byte(filter)))
	}
	return "mqtt:" + filter
}

// addSubscription makes a consumer that gets nothing until start.
func (c *client) addSubscription(filter string, qos wire.QoS, durable bool) (sub *subscription, err error) {
	sub = &subscription{filter: filter, qos: qos}
	options := core.ConsumerOptions{Destination: c.addressOf(filter), PersistentOnlyOffline: durable, Attachment: sub}
	if durable {
		options.Subscription = durableName(filter)
	}
	sub.consumer, err = c.core.Subscribe(options)
	if err != nil {
		return nil, err
	}
	put(&c.subscriptions, filter, sub)
	return sub, nil
}

// start lets messages follow the CONNACK or the SUBACK.
func (c *client) start(subs []*subscription) {
	for _, sub := range subs {
		sub.consumer.SetPrefetch(c.prefetch)
	}
}

func (c *client) subscribe(packet wire.Packet) error {
	request, err := packet.Subscribe()
	if err != nil {
		return err
	}
	answer := &suback{id: request.MessageID, returnCodes: request.Qoss}
	var refusal error
	for i, filter := range request.Topics {
		sub, err := c.subscribeTo(filter, wire.QoS(request.Qoss[i]))
		if errors.Is(err, core.ErrClosed) {
			return err
		} else if err != nil {
			answer.returnCodes[i], refusal = wire.SubscriptionRefused, err
			continue
		}
		sub.consumer.ReplayRetained()
		answer.started = append(answer.started, sub)
	}
	if refusal != nil { // A SUBACK cannot say why.
		c.conn.Log().Warn("an MQTT subscription was refused", "client", c.clientID, "cause", refusal)
	}
	c.core.Confirm(core.Token{Ref: answer})
	return nil
}

func (c *client) subscribeTo(filter string, qos wire.QoS) (*subscription, error) {
	s, sub := c.session, c.subscriptions[filter]
	_, known := s.filters[filter]
	if s.persistent {
		// The value goes first: after a crash it makes the subscription again,
		// whereas a subscription without it would fill up for nobody.
		if err := c.core.SetValues(filterValue(c.clientID, filter, qos)); err != nil {
			return nil, err
		}
	}
	if sub == nil {
		var err error
		sub, err = c.addSubscription(filter, qos, s.persistent)
		if err != nil {
			if s.persistent && !known {
				err = errors.Join(err, c.core.SetValues(deletion(filterValue(c.clientID, filter, qos))))
			}
			return nil, err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	sub.qos = qos
	if s.persistent {
		put(&s.filters, filter, qos)
	}
	return sub, nil
}

func (c *client) unsubscribe(packet wire.Packet) error {
	request, err := packet.Unsubscribe()
	if err != nil {
		return err
	}
	for _, filter := range request.Topics {
		if err := c.unsubscribeFrom(filter); err != nil {
			return err
		}
	}
	c.core.Confirm(answer(wire.Unsuback, request.MessageID))
	return nil
}

// unsubscribeFrom leaves the filter's flights to be completed.
func (c *client) unsubscribeFrom(filter string) error {
	if sub := c.subscriptions[filter]; sub != nil {
		sub.consumer.Close(core.SeenNone)
		delete(c.subscriptions, filter)
	}
	if _, stored := c.session.filters[filter]; !stored {
		return nil
	}
	if err := c.tolerate(c.session, filter, c.deleteDurable(filter)); err != nil {
		return err
	}
	c.mu.Lock()
	delete(c.session.filters, filter)
	c.mu.Unlock()
	return c.core.SetValues(deletion(filterValue(c.clientID, filter, 0)))
}

// deleteDurable does not mind if an operator, or a crash, has got there first.
func (c *client) deleteDurable(filter string) error {
	if err := c.core.Unsubscribe(durableName(filter)); !errors.Is(err, core.ErrNoSubscription) {
		return err
	}
	return nil
}
