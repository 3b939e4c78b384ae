package schedule

import (
	"container/heap"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/petrel/petrel/broker/store"
)

// indexedExtra describes a list whose later turns all have a value in idSpace.
// A list without it is from before there were such values.
const indexedExtra = `{"jobIds":1}`

// Restore takes over the list that a store has. It reads only the jobs' times,
// but for once, when it gives an older list its index of ids.
func (s *Schedule) Restore(from store.Store, list *store.ListSummary) error {
	defer s.recharge()
	s.list, s.bytes = list.ID, list.Bytes
	ids := map[uint64]string{}
	err := from.Values(idSpace, func(name string, id []byte) error {
		seq, err := strconv.ParseUint(name, 10, 63)
		if err != nil {
			return fmt.Errorf("the index of job ids is damaged: %w", err)
		}
		ids[seq] = string(id)
		return nil
	})
	if err != nil {
		return err
	}
	query := store.Query{List: s.list, UpTo: math.MaxInt64, MaxCount: 16 * PageCount, MaxBytes: pageBytes, IndexOnly: true}
	for {
		found, err := from.Scan(query)
		if err != nil {
			return err
		}
		if len(found) == 0 {
			break
		}
		for _, e := range found {
			s.times.due, query.After = append(s.times.due, Due{e.Deadline, e.Seq}), e.Seq
			if id, later := ids[e.Seq]; later {
				s.later.add(id, e.Seq)
			}
		}
	}
	s.count = len(s.times.due)
	if string(list.Extra) != indexedExtra {
		s.indexIDs(s.Reader(from), ids)
	}
	heap.Init(&s.times.due)
	return nil
}

// indexIDs reads every job that has no id in known. If one cannot be read for now, the next start tries again.
func (s *Schedule) indexIDs(r Reader, known map[uint64]string) {
	complete := true
	for left := s.times.due; len(left) > 0; {
		jobs := r.Read(left[:min(len(left), PageCount)])
		left = left[len(jobs):]
		for _, job := range jobs {
			switch {
			case job.Err != nil:
				complete = complete && !errors.Is(job.Err, store.ErrUnreadable)
			case known[job.Seq] == "" && firstSeq(job.Message.Job.ID) != job.Seq:
				s.indexLaterTurn(job.Message.Job.ID, job.Seq)
			}
		}
	}
	if complete {
		s.describeList()
	}
}
