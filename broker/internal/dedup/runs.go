package dedup

import (
	"slices"
	"sort"
)

// maxRuns is how many runs are remembered for each producer.
const maxRuns = 256

// maxForwardedRuns covers a link's whole prefetch, and the acks that its broker
// had not stored, even if no two of the messages follow each other.
const maxForwardedRuns = 2048

// run is an unbroken range of sequence numbers.
type run struct{ first, last int64 }

// runs is a set of sequence numbers, as rising runs with gaps between them.
type runs []run

// search returns the first run that ends at or after seq.
func (rs runs) search(seq int64) int {
	if n := len(rs); n == 0 || rs[n-1].last < seq {
		return n
	}
	return sort.Search(len(rs), func(i int) bool { return rs[i].last >= seq })
}

func (rs runs) has(seq int64) bool {
	i := rs.search(seq)
	return i < len(rs) && rs[i].first <= seq
}

func (rs runs) with(seq int64, limit int) runs {
	i := rs.search(seq)
	if i < len(rs) && rs[i].first <= seq {
		return rs
	}
	extendsLeft, extendsRight := i > 0 && rs[i-1].last == seq-1, i < len(rs) && rs[i].first == seq+1
	switch {
	case extendsLeft && extendsRight:
		rs[i-1].last = rs[i].last
		rs = slices.Delete(rs, i, i+1)
	case extendsLeft:
		rs[i-1].last = seq
	case extendsRight:
		rs[i].first = seq
	default:
		rs = slices.Insert(rs, i, run{seq, seq})
	}
	if len(rs) > limit {
		// Forgetting risks a duplicate, where closing the gap would risk a loss.
		rs = slices.Delete(rs, 0, 1)
	}
	return rs
}
