package journal

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/storetest"
)

func BenchmarkAddAndRemove(b *testing.B) {
	for _, size := range []int{1, 16, 500} {
		b.Run(fmt.Sprint("batch=", size), func(b *testing.B) {
			storetest.Flow(b, storetest.Acquire(b, New(Config{Dir: b.TempDir()})), size)
		})
	}
}

func backlog(b *testing.B, s store.Store, count int) {
	storetest.Apply(b, s, storetest.PutQueue(1))
	ops := make([]store.Op, 1000)
	add := storetest.Add(0, make([]byte, 1024), 1)
	for seq := 0; seq < count; seq += len(ops) {
		for i := range ops {
			ops[i] = add
			ops[i].Key.Seq = uint64(seq + i + 1)
		}
		storetest.Apply(b, s, ops...)
	}
}

func BenchmarkPageBacklog(b *testing.B) {
	const count = 100_000
	s := storetest.Acquire(b, New(Config{Dir: b.TempDir()}))
	backlog(b, s, count)
	b.ReportAllocs()
	b.SetBytes(count * 1024)
	for b.Loop() {
		require.Len(b, storetest.Seqs(b, s, 1), count)
	}
}

func BenchmarkRestartAfterCrash(b *testing.B) {
	for _, count := range []int{500_000, 5_000_000} {
		b.Run(fmt.Sprint("backlog=", count), func(b *testing.B) {
			engine := New(Config{Dir: b.TempDir()})
			s := storetest.Acquire(b, engine)
			backlog(b, s, count)
			kill(b, s.(*journal))
			for b.Loop() {
				kill(b, openIdle(b, engine))
			}
		})
	}
}

func BenchmarkScale(b *testing.B) {
	storetest.Scale(b, func(b *testing.B) store.Store { return storetest.Acquire(b, New(Config{Dir: b.TempDir()})) })
}
