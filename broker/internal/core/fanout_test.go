package core

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
	memorystore "github.com/petrel/petrel/broker/store/memory"
)

// payloadCounter counts the payloads that a store is given.
type payloadCounter struct {
	store.Store
	payloads atomic.Int64
}

func (p *payloadCounter) Submit(batch *store.Batch, done func(error)) {
	for _, op := range batch.Ops {
		if op.Kind == store.AddMessage {
			p.payloads.Add(1)
		}
	}
	p.Store.Submit(batch, done)
}

func TestFanOutToBusyQueuesWritesOneBodyForEachBand(t *testing.T) {
	acquired, err := memorystore.New().Acquire(t.Context())
	require.NoError(t, err)
	counter := &payloadCounter{Store: acquired}
	r := &rig{t: t, config: Config{Store: counter, Spill: memorystore.New()}}
	r.config.Policies = []policy.Destination{{Match: address.Queue("Consumer.*.VirtualTopic.T"), Prioritized: true}}
	for i := 0; i < 20; i += 2 {
		r.config.Policies = append(r.config.Policies, policy.Destination{Match: address.Queue(fmt.Sprintf("Consumer.%d.>", i))})
	}
	r.Core, err = New(r.config)
	require.NoError(t, err)
	defer r.stop()

	c := r.client()
	for i := range 20 {
		c.consume(address.Queue(fmt.Sprintf("Consumer.%d.VirtualTopic.T", i)))
	}
	m := c.message(address.Topic("VirtualTopic.T"), "x")
	m.Priority, m.Expiration = 9, time.Now().Add(time.Hour).UnixMilli()
	c.put(m)
	require.Len(t, c.received(), 20)
	require.EqualValues(t, 2, counter.payloads.Load())
}
