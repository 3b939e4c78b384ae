package schedule

import (
	"fmt"
	"maps"
	"slices"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/internal/wellknown"
)

// Management is the topic that takes requests to list and remove jobs.
const Management = wellknown.SchedulerTopic

// Config is what a Schedule is made from.
type Config struct {
	// Term starts the ids of new jobs, and is unlike any other term's.
	Term   string
	Ledger *memory.Ledger
	// Stage adds an operation to the batch that is being gathered.
	Stage    func(store.Op)
	NextSeq  func() uint64
	NextList func() store.ListID
}

// Schedule keeps jobs in one list of a store, and in memory only their times and
// what it takes to find them by id.
type Schedule struct {
	config Config
	list   store.ListID
	times  times
	later  laterTurns
	// setAside is the damaged jobs, which stay in the store and no longer count.
	setAside map[uint64]struct{}
	count    int
	bytes    int64
	charged  int64

	// Records share these, to spare allocations.
	lists        []store.ListID
	producer     message.ProducerID
	producerText string
}

// New returns an empty Schedule.
func New(config Config) *Schedule { return &Schedule{config: config, setAside: map[uint64]struct{}{}} }

// Count is the number of jobs.
func (s *Schedule) Count() int { return s.count }

// Bytes is the length of the jobs' records.
func (s *Schedule) Bytes() int64 { return s.bytes }

// Memory is what the Schedule should have charged.
func (s *Schedule) Memory() int64 {
	return s.times.memory() + s.later.memory() + int64(seqMemory*len(s.setAside))
}

func (s *Schedule) recharge() {
	now := s.Memory()
	s.config.Ledger.Charge(memory.Jobs, now-s.charged)
	s.charged = now
}

// Add stages a message that has a job, and gives the job an id if it has none.
func (s *Schedule) Add(m *message.Message, at int64) {
	if s.list == 0 {
		s.list = s.config.NextList()
		s.describeList()
	}
	seq := s.config.NextSeq()
	if m.Job.ID == "" {
		m.Job.ID = newID(s.config.Term, seq)
	} else {
		s.indexLaterTurn(m.Job.ID, seq)
	}
	record := s.record(m, max(at, 1))
	s.config.Stage(store.Op{Kind: store.AddMessage, Key: store.Key{Seq: seq}, Message: record})
	s.count++
	s.bytes += int64(len(record.Head) + len(record.Body))
	s.PutBack(Due{record.Deadline, seq})
}

// record encodes a job at once, since the Schedule must know its length to the byte.
func (s *Schedule) record(m *message.Message, at int64) *store.Message {
	const usualJob = 96 // the length of a job's own state
	if s.lists == nil {
		s.lists = []store.ListID{s.list}
	}
	if s.producer != m.ID.Producer {
		s.producer, s.producerText = m.ID.Producer, m.ID.Producer.String()
	}
	return &store.Message{
		Lists: s.lists, Head: m.AppendHead(make([]byte, 0, usualJob+m.Size()-int64(len(m.Body)))), Body: m.Body,
		Deadline: at, Producer: s.producerText, ProducerSeq: m.ID.Sequence,
	}
}

func (s *Schedule) describeList() {
	list := &store.List{ID: s.list, Kind: store.Schedule, Destination: "topic://" + Management, Extra: []byte(indexedExtra)}
	s.config.Stage(store.Op{Kind: store.PutList, List: list})
}

func (s *Schedule) indexLaterTurn(id string, seq uint64) {
	s.later.add(id, seq)
	s.config.Stage(store.Op{Kind: store.PutValue, Value: idValue(seq, []byte(id))})
}

// Next returns a time before which no job is due, if there are any.
func (s *Schedule) Next() (at int64, ok bool) {
	if len(s.times.due) == 0 {
		return 0, false
	}
	return s.times.due[0].At, true
}

// TakeDue hands out the earliest jobs that are due, at most so many. Each must be
// given to Finish, PutBack or SetAside before any job is cancelled.
func (s *Schedule) TakeDue(now int64, most int) (taken []Due) {
	for ; most > 0 && len(s.times.due) > 0 && s.times.due[0].At <= now; most-- {
		if d, counts := s.times.removeAt(0); counts {
			taken = append(taken, d)
		}
	}
	s.recharge()
	return taken
}

// PutBack has a job that was taken come up again at d.At.
func (s *Schedule) PutBack(d Due) {
	s.times.push(d)
	s.recharge()
}

// Finish stages the removal of a job that was taken and read.
func (s *Schedule) Finish(job Stored) {
	s.config.Stage(store.Op{Kind: store.RemoveEntry, Key: store.Key{List: s.list, Seq: job.Seq}})
	if s.later.remove(job.Message.Job.ID, job.Seq) {
		s.config.Stage(store.Op{Kind: store.DeleteValue, Value: idValue(job.Seq, nil)})
	}
	s.subtract(job)
}

// SetAside stops counting a job that was taken and is damaged.
func (s *Schedule) SetAside(job Stored) {
	s.setAside[job.Seq] = struct{}{}
	s.subtract(job)
}

// Cancel stages the removal of a job that has been read since the last change to it.
func (s *Schedule) Cancel(job Stored) {
	if _, aside := s.setAside[job.Seq]; aside { // it has become readable again
		delete(s.setAside, job.Seq)
		s.count++
		s.bytes += job.Size
	} else {
		s.times.cancel(job.Seq)
	}
	s.Finish(job)
}

func (s *Schedule) subtract(job Stored) {
	s.count--
	s.bytes -= job.Size
	if s.count < 0 || s.bytes < 0 {
		panic(fmt.Sprintf("schedule: job %d leaves %d jobs of %d bytes", job.Seq, s.count, s.bytes))
	}
	s.recharge()
}

// SeqsOf returns the seqs that the jobs with an id may have. Only reading them tells for sure.
func (s *Schedule) SeqsOf(id string) []uint64 {
	if later := s.later.byID[id]; later != nil {
		return slices.Sorted(maps.Keys(later))
	}
	if seq := firstSeq(id); seq != 0 {
		return []uint64{seq}
	}
	return nil
}
