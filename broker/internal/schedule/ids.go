package schedule

import (
	"strconv"
	"strings"

	"github.com/petrel/petrel/broker/store"
)

// A job's id ends with the seq that it is first stored under, so most jobs need no
// index. Each later turn has a new seq, and a value in idSpace, named by that
// seq, holds its id.
const idSpace = "core-job-id"

// What an id in the index, and each of its seqs, take in memory.
const idMemory, seqMemory = 256, 24

func newID(term string, seq uint64) string { return term + ":job:" + strconv.FormatUint(seq, 10) }

// firstSeq returns 0 for an id that ends with no seq.
func firstSeq(id string) uint64 {
	seq, err := strconv.ParseUint(id[strings.LastIndexByte(id, ':')+1:], 10, 63)
	if err != nil {
		return 0
	}
	return seq
}

func idValue(seq uint64, id []byte) *store.Value {
	return &store.Value{Space: idSpace, Name: strconv.FormatUint(seq, 10), Data: id}
}

// laterTurns is the seqs of the jobs that their ids do not lead to.
type laterTurns struct {
	byID  map[string]map[uint64]struct{}
	count int
}

func (l *laterTurns) memory() int64 { return int64(idMemory*len(l.byID) + seqMemory*l.count) }

func (l *laterTurns) add(id string, seq uint64) {
	if l.byID == nil {
		l.byID = map[string]map[uint64]struct{}{}
	}
	if l.byID[id] == nil {
		l.byID[id] = map[uint64]struct{}{}
	}
	l.byID[id][seq] = struct{}{}
	l.count++
}

func (l *laterTurns) remove(id string, seq uint64) (found bool) {
	_, found = l.byID[id][seq]
	if !found {
		return false
	}
	delete(l.byID[id], seq)
	l.count--
	if len(l.byID[id]) == 0 {
		delete(l.byID, id)
	}
	return true
}
