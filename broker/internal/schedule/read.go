package schedule

import (
	"errors"
	"fmt"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

// One read takes at most PageCount jobs, and stops after the one that brings it to pageBytes.
const (
	PageCount = 1024
	pageBytes = 1 << 20
)

var errMissing = errors.New("the store no longer has it")

// Stored is a job as it was read.
type Stored struct {
	Due
	// Size is the length of its record.
	Size    int64
	Message *message.Message
	// Err, in place of Message, says why it cannot be read. If it is
	// store.ErrUnreadable, a later try may succeed.
	Err error
}

// Reader reads jobs, and needs no lock. It sees only the batches that are done.
type Reader struct {
	store store.Store
	list  store.ListID
}

// Reader returns a Reader of the jobs in a store.
func (s *Schedule) Reader(from store.Store) Reader { return Reader{from, s.list} }

// Page returns the first jobs with after < seq <= upTo. Only an empty page means that there are no more.
func (r Reader) Page(after, upTo uint64) ([]Stored, error) {
	if r.list == 0 || after >= upTo {
		return nil, nil
	}
	query := store.Query{List: r.list, After: after, UpTo: upTo, MaxCount: int(min(upTo-after, PageCount)), MaxBytes: pageBytes, PastDamage: true}
	found, err := r.store.Scan(query)
	if err != nil {
		return nil, err
	}
	jobs := make([]Stored, len(found))
	for i, e := range found {
		jobs[i] = Stored{Due: Due{e.Deadline, e.Seq}, Size: max(e.Size, int64(len(e.Payload))), Err: e.Damage}
		if e.Damage == nil {
			jobs[i].Message, jobs[i].Err = decode(e.Payload)
		}
	}
	return jobs, nil
}

func decode(record []byte) (*message.Message, error) {
	m, err := message.Decode(record, nil)
	if err == nil && m.Job == nil {
		return nil, errors.New("its record holds no job")
	}
	return m, err
}

// Read returns the first of some jobs, in order: at least one, and about a page.
func (r Reader) Read(wanted []Due) (jobs []Stored) {
	jobs = make([]Stored, 0, len(wanted))
	// Jobs that were added together mostly fire together, and are then read in one scan.
	longestRun := len(wanted)
	for bytes := int64(0); len(jobs) < len(wanted) && bytes < pageBytes; {
		run := wanted[len(jobs):]
		n := 1
		for n < min(len(run), longestRun) && run[n].Seq == run[n-1].Seq+1 {
			n++
		}
		found, err := r.Page(run[0].Seq-1, run[n-1].Seq)
		switch {
		case err != nil && n > 1:
			longestRun = 1 // to tell the job that fails from its neighbours
		case err != nil:
			jobs = append(jobs, Stored{Due: run[0], Err: fmt.Errorf("%w: %w", store.ErrUnreadable, err)})
		case len(found) == 0 || found[0].Seq != run[0].Seq:
			jobs = append(jobs, Stored{Due: run[0], Err: errMissing})
		default:
			for i := 0; i < len(found) && found[i].Seq == run[i].Seq; i++ {
				jobs, bytes = append(jobs, found[i]), bytes+found[i].Size
			}
		}
	}
	return jobs
}
