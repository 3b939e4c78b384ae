package store

import (
	"fmt"
	"iter"
	"math"
	"strings"
)

// MaxSeq is the highest sequence number, and so the UpTo of an open-ended Query.
const MaxSeq = math.MaxInt64

// Filled reports whether a scan stops once it has count entries whose payloads
// take size bytes.
func (q Query) Filled(count, size int) bool {
	return count >= q.MaxCount || !q.IndexOnly && size >= q.MaxBytes
}

// SpaceLister is a Store that can name its value spaces, which an export needs.
// All of Petrel's stores are.
type SpaceLister interface {
	// Spaces returns the spaces that hold a value, in order.
	Spaces() ([]string, error)
}

// Reader is the part of a Store that reads its contents.
type Reader interface {
	Catalog() (Catalog, error)
	Scan(query Query) ([]Entry, error)
	Values(space string, visit func(name string, value []byte) error) error
}

// Snapshot is a store's contents at one moment between two batches. One
// goroutine at a time may use it. It may fail once the term has ended.
type Snapshot interface {
	Reader
	SpaceLister
}

// Snapshotter is a Store that can be exported while it takes batches. All of
// Petrel's stores are.
type Snapshotter interface {
	// ReadSnapshot lends read a snapshot that holds every completed batch.
	// Submit does not wait for read, and Close may.
	ReadSnapshot(read func(Snapshot) error) error
}

// MemoryReporter is a Store that knows how much memory it keeps. The broker adds
// that to the use that it reports, but takes it from no share of its memory limit,
// so a store must bound its own.
type MemoryReporter interface {
	// Memory returns about how many bytes the store keeps on the heap. It is cheap and never blocks.
	Memory() int64
}

// MemoryOf returns what a MemoryReporter reports, and 0 for any other Store.
func MemoryOf(s Store) int64 {
	if reporter, ok := s.(MemoryReporter); ok {
		return reporter.Memory()
	}
	return 0
}

// Apply submits the operations as one batch and waits until it is durable.
func Apply(s Store, ops ...Op) error {
	result := make(chan error, 1)
	s.Submit(&Batch{Ops: ops}, func(err error) { result <- err })
	return <-result
}

// Entries yields a whole band of a list, reading it a page at a time. An error
// is the last thing yielded.
func Entries(s Reader, list ListID, band uint8) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		query := Query{List: list, Band: band, UpTo: MaxSeq, MaxCount: 1024, MaxBytes: 1 << 20}
		for {
			page, err := s.Scan(query)
			if err != nil {
				yield(Entry{}, err)
			}
			if err != nil || len(page) == 0 {
				return
			}
			for _, entry := range page {
				if !yield(entry, nil) {
					return
				}
			}
			query.After = page[len(page)-1].Seq
		}
	}
}

// Validate reports an operation that breaks the contract, so that an engine can
// refuse it before it stores something that it could not read back.
func (op *Op) Validate() error {
	valid := op.Key.Band < Bands
	switch op.Kind {
	case PutList:
		valid = op.List != nil && op.List.ID > 0 && op.List.ID <= math.MaxInt64
	case AddMessage:
		valid = valid && op.Message != nil && op.Key.Seq > 0 && op.Key.Seq <= MaxSeq
	case PutValue, DeleteValue:
		valid = op.Value != nil && len(op.Value.Name) <= MaxValueName && !strings.Contains(op.Value.Space, "\x00")
	case DropList, RemoveEntry:
	default:
		valid = false
	}
	if !valid {
		return fmt.Errorf("store: invalid operation of kind %d on %+v", op.Kind, op.Key)
	}
	return nil
}

// Label names a list for an operator.
func (l *List) Label() string {
	switch l.Kind {
	case Subscription:
		return fmt.Sprintf("subscription %q of client %q to %s", l.Name, l.ClientID, l.Destination)
	case Schedule:
		return "the schedule"
	default:
		return l.Destination
	}
}
