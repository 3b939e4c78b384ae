package schedule

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
	inmemory "github.com/petrel/petrel/broker/store/memory"
)

// rig is a Schedule on a store that applies each operation at once, and counts the records that are read.
type rig struct {
	*Schedule
	store.Store
	t       testing.TB
	lastSeq uint64
	read    int
	// failing is a seq that no scan can get past.
	failing uint64
}

func newRig(t testing.TB) *rig {
	s, err := inmemory.New().Acquire(context.Background())
	require.NoError(t, err)
	t.Cleanup(func() { s.Close() })
	r := &rig{Store: s, t: t}
	r.restart()
	return r
}

func (r *rig) apply(op store.Op) {
	r.Submit(&store.Batch{Ops: []store.Op{op}}, func(err error) { require.NoError(r.t, err) })
}

func (r *rig) Scan(query store.Query) ([]store.Entry, error) {
	if query.After < r.failing && r.failing <= query.UpTo {
		return nil, errors.New("input/output error")
	}
	found, err := r.Store.Scan(query)
	if !query.IndexOnly {
		r.read += len(found)
	}
	return found, err
}

func (r *rig) restart() {
	r.Schedule = New(Config{
		Term: "term", Ledger: memory.NewLedger(1 << 30), Stage: r.apply,
		NextSeq: func() uint64 { r.lastSeq++; return r.lastSeq }, NextList: func() store.ListID { return 1 },
	})
	catalog, err := r.Catalog()
	require.NoError(r.t, err)
	for _, list := range catalog.Lists {
		require.NoError(r.t, r.Restore(r, &list))
	}
}

func (r *rig) add(job message.Job, at int64) string {
	r.Add(&message.Message{Job: &job}, at)
	return job.ID
}

func (r *rig) fire(now int64) (delivered []*message.Message) {
	for _, job := range r.Reader(r).Read(r.TakeDue(now, PageCount)) {
		require.NoError(r.t, job.Err)
		m, next := Fire(job.Message, now, func() message.ID { return message.ID{} })
		r.Finish(job)
		for _, turn := range next {
			r.Add(turn.Message, turn.At)
		}
		delivered = append(delivered, m)
	}
	return delivered
}

func (r *rig) cancel(id string) (cancelled int) {
	for _, seq := range r.SeqsOf(id) {
		page, err := r.Reader(r).Page(seq-1, seq)
		require.NoError(r.t, err)
		for _, job := range page {
			r.Cancel(job)
			cancelled++
		}
	}
	return cancelled
}

func TestScheduleAgreesWithAModelAndCancellingReadsNoOtherJob(t *testing.T) {
	type turn struct{ at, left int64 }
	random, r, model := rand.New(rand.NewPCG(3, 4)), newRig(t), map[string]turn{}
	var ids []string
	for now := int64(1); now < 3000; now++ {
		switch n := random.IntN(100); {
		case n < 50 || len(ids) == 0:
			next := turn{now + random.Int64N(200), random.Int64N(3)}
			id := r.add(message.Job{Period: 50, Repeat: next.left}, next.at)
			ids, model[id] = append(ids, id), next
		case n < 99:
			id := ids[len(ids)-1-random.IntN(min(len(ids), 150))]
			want := len(model)
			delete(model, id)
			want -= len(model)
			r.read = 0
			require.Equal(t, want, r.cancel(id))
			require.Equal(t, want, r.read)
		default:
			r.read = 0
			r.restart()
			require.Zero(t, r.read)
		}
		for _, m := range r.fire(now) {
			id := m.Property(IDProperty).(string)
			due := model[id]
			require.Equal(t, now, due.at)
			model[id] = (turn{now + 50, due.left - 1})
			if due.left == 0 {
				delete(model, id)
			}
		}
		require.Equal(t, len(model), r.Count())
		require.Equal(t, r.Memory(), r.config.Ledger.Total())
	}
	for id := range model {
		require.Equal(t, 1, r.cancel(id))
	}
	require.Zero(t, r.Bytes())
	require.Zero(t, r.Memory())
	require.Zero(t, r.Usage().Live)
}

func TestCancelledJobsDoNotPileUp(t *testing.T) {
	r := newRig(t)
	for range 1000 {
		r.add(message.Job{}, 1)
	}
	for range 10_000 {
		r.cancel(r.add(message.Job{}, 2))
	}
	require.Less(t, r.Memory(), int64(3*1000*dueMemory))
}

func TestAListFromBeforeTheIndexGetsOneAtItsFirstStart(t *testing.T) {
	r := newRig(t)
	r.apply(store.Op{Kind: store.PutList, List: &store.List{ID: 1, Kind: store.Schedule}})
	for seq, id := range map[uint64]string{7: "old:job:7", 8: "old:job:2", 9: "old:job:2"} {
		record := (&message.Message{Job: &message.Job{ID: id}}).Record()
		r.apply(store.Op{Kind: store.AddMessage, Key: store.Key{Seq: seq}, Message: &store.Message{Lists: []store.ListID{1}, Head: record, Deadline: 5}})
	}
	r.restart()
	r.restart()
	require.Equal(t, 3, r.read)
	require.Equal(t, 2, r.cancel("old:job:2"))
	require.Equal(t, 1, r.cancel("old:job:7"))
}

func TestAJobThatCannotBeReadIsToldFromItsNeighbours(t *testing.T) {
	r := newRig(t)
	for range 3 {
		r.add(message.Job{}, 1)
	}
	r.failing = 2
	jobs := r.Reader(r).Read(r.TakeDue(1, PageCount))
	require.Len(t, jobs, 3)
	require.NoError(t, errors.Join(jobs[0].Err, jobs[2].Err))
	require.ErrorIs(t, jobs[1].Err, store.ErrUnreadable)
}

// BenchmarkCancel times adding a job, firing it once and cancelling it, beside many others.
func BenchmarkCancel(b *testing.B) {
	for _, jobs := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint("jobs=", jobs), func(b *testing.B) {
			r := newRig(b)
			for range jobs {
				r.add(message.Job{}, math.MaxInt64)
			}
			for b.Loop() {
				id := r.add(message.Job{Period: 1000, Repeat: 1}, 1)
				r.fire(1)
				r.cancel(id)
			}
		})
	}
}
