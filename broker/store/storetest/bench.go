package storetest

import (
	"testing"

	"github.com/petrel/petrel/broker/store"
)

// Flow is a benchmark of an empty store: b.N messages of 1 KiB are added, so
// many to a durable batch, and removed four batches later.
func Flow(b *testing.B, s store.Store, perBatch int) {
	Apply(b, s, PutQueue(1))
	add, lag := Add(0, Payload(1, 1024), 1), uint64(4*perBatch)
	batch, result := &store.Batch{}, make(chan error, 1)
	done := func(err error) { result <- err }
	b.ReportAllocs()
	b.ResetTimer()
	for seq := uint64(1); seq <= uint64(b.N); seq++ {
		add.Key.Seq = seq
		batch.Ops = append(batch.Ops, add)
		if seq > lag {
			batch.Ops = append(batch.Ops, Remove(1, seq-lag))
		}
		if seq%uint64(perBatch) == 0 || seq == uint64(b.N) {
			s.Submit(batch, done)
			if err := <-result; err != nil {
				b.Fatal(err)
			}
			batch.Ops = batch.Ops[:0]
		}
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
}
