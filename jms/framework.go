package jms

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/petrel/petrel/internal/framework/hook"
	"github.com/petrel/petrel/jms/driver"
)

// Petrel's other packages reach these through internal/framework, which documents them.
func init() {
	hook.Require = (*ConnectionFactory).require
	hook.CheckSend = (*ConnectionFactory).checkSend
	hook.CheckConsumer = (*ConnectionFactory).checkConsumer
	hook.QualityOf = (*ConnectionFactory).qualityOf
	hook.Resolve = (*ConnectionFactory).resolve
	hook.BeforeSending = (*ConnectionFactory).beforeSending
	hook.BrokerHost = (*ConnectionFactory).brokerHost
	hook.Extended = (*Connection).extended
	hook.StrictPrefetch = consumerOption(func(s *consumerSettings) error { s.strictPrefetch = true; return nil })
	hook.Observe = observe
	hook.OnMessageID = onMessageID
	hook.Own = func(c *Consumer, lost func()) (any, error) { return c.own(lost) }
	hook.SetPrefetch = (*Consumer).setPrefetch
	hook.Original = (*Message).original
	hook.Release = (*Message).release
	hook.HasWork = (*Session).hasWork
	hook.Exhausted = RedeliveryPolicy.exhausted
	hook.DelayAfter = RedeliveryPolicy.delayAfter
}

func (f *ConnectionFactory) checkSend(d Destination, opts ...ProducerOption) error {
	_, err := f.producerSettings(f.settings.producer, d, opts)
	return err
}

func (f *ConnectionFactory) checkConsumer(d Destination, opts ...ConsumerOption) (none hook.ConsumerSettings[RedeliveryPolicy], err error) {
	s, err := f.consumerSettings(f.settings.consumer, d, opts)
	if err != nil {
		return none, err
	}
	prefetch, chosen := s.prefetch(d)
	return hook.ConsumerSettings[RedeliveryPolicy]{
		Prefetch: prefetch, PrefetchSet: chosen, OptimizeAcknowledge: s.optimizeAcknowledge,
		Redelivery: s.redelivery, Durable: s.durable,
	}, nil
}

func (f *ConnectionFactory) qualityOf(m *Message, opts ...SendOption) (hook.QualityOfService, error) {
	s, err := f.settings.producer.send.forMessage(m, opts)
	return hook.QualityOfService{Persistent: s.persistent, Priority: int(s.priority), TimeToLive: s.timeToLive}, err
}

func (f *ConnectionFactory) resolve(d Destination, m *Message, opts ...SendOption) (*driver.Send, error) {
	if err := f.checkSend(d); err != nil {
		return nil, err
	}
	settings, err := f.settings.producer.send.forMessage(m, opts)
	if err != nil {
		return nil, err
	}
	sent := SendResult{Destination: d, Message: m, Timestamp: f.settings.clock.Now(), settings: settings}
	out := new(driver.Send)
	needs, err := sent.toDriver(out, f.settings.clock)
	return out, cmp.Or(d.check(), err, f.require(needs))
}

func (f *ConnectionFactory) beforeSending(prepare func(context.Context) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.preparations == nil {
		f.preparations = map[*func(context.Context) error]struct{}{}
	}
	f.preparations[&prepare] = struct{}{}
}

func (f *ConnectionFactory) prepareToSend(ctx context.Context) error {
	f.mu.Lock()
	pending := slices.Collect(maps.Keys(f.preparations))
	f.mu.Unlock()
	for _, prepare := range pending {
		if err := (*prepare)(ctx); err != nil {
			return err
		}
		f.mu.Lock()
		delete(f.preparations, prepare)
		f.mu.Unlock()
	}
	return nil
}

func (f *ConnectionFactory) brokerHost() string {
	if len(f.endpoints) == 1 {
		return f.endpoints[0].uri.Host
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for c := range f.connections {
		if l := c.link.Load(); l != nil && !l.isLost() {
			return l.endpoint.uri.Host
		}
	}
	return ""
}

func observe(f func(SendResult, error)) SendOption {
	return sendOption(func(s *sendSettings) error { s.observers = append(slices.Clip(s.observers), f); return nil })
}

func onMessageID(f func(id string)) SendOption {
	return sendOption(func(s *sendSettings) error { s.onMessageID = f; return nil })
}
