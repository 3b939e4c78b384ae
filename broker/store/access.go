package store

import (
	"iter"
	"math"
)

// MaxSeq is the highest sequence number, and so the UpTo of an open-ended Query.
const MaxSeq = math.MaxInt64

// Filled reports whether a scan stops once it has count entries whose payloads
// take size bytes.
func (q Query) Filled(count, size int) bool {
	return count >= q.MaxCount || !q.IndexOnly && size >= q.MaxBytes
}

// Apply submits the operations as one batch and waits until it is durable.
func Apply(s Store, ops ...Op) error {
	result := make(chan error, 1)
	s.Submit(&Batch{Ops: ops}, func(err error) { result <- err })
	return <-result
}

// Entries yields a whole band of a list, reading it a page at a time. An error
// is the last thing yielded.
func Entries(s Store, list ListID, band uint8) iter.Seq2[Entry, error] {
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
