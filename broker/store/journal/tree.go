package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/batchcodec"
	"github.com/petrel/petrel/broker/store/internal/disk"
	"github.com/petrel/petrel/broker/store/internal/ledger"
)

// errIndex marks a fault in the B-tree. It costs nothing but a rebuild.
var errIndex = errors.New("the journal's index is damaged and must be rebuilt")

// The B-tree's buckets. bbolt checks only its root pages, so every value ends
// with a checksum of itself and its key.
var (
	stateBucket  = []byte("state")  // the one key "state": a treeState
	listsBucket  = []byte("lists")  // list id: position, summary
	valuesBucket = []byte("values") // space, 0, name: position, size
	blocksBucket = []byte("blocks") // list id, band, the block's last seq: its entries
)

// blockSize is the most entries under one key. Packed as differences they take
// about 7 bytes each, which keeps the mapped file small.
const blockSize = 128

// treeGrowth is the step by which the B-tree's file grows.
const treeGrowth = 1 << 20

// tree is the index as of the last checkpoint.
type tree struct{ db *bolt.DB }

// treeState is what a checkpoint records besides entries, lists and values.
type treeState struct {
	journalID uint64
	// position is where replay starts; all before it is durable and in the tree.
	position int64
	floor    int64
	totals
	// fileLive is segment.live by file number.
	fileLive map[uint64]int64
}

// guard turns the panics and memory faults by which bbolt reports a damaged
// file into errIndex.
func guard(run func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errIndex, cause)
		}
	}()
	return run()
}

func openTree(path string, options bolt.Options) (t tree, err error) {
	options.Timeout = time.Nanosecond // zero would wait for ever
	options.FreelistType = bolt.FreelistMapType
	options.NoStatistics = true
	options.NoGrowSync = options.NoSync
	err = guard(func() error {
		t.db, err = bolt.Open(path, 0o600, &options)
		return err
	})
	_, isPathError := errors.AsType[*fs.PathError](err)
	_, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case err == nil:
		t.db.AllocSize = treeGrowth
	case errors.Is(err, bolterrors.ErrTimeout):
		err = store.ErrInUse
	case !isPathError && !isErrno:
		err = fmt.Errorf("%w: %w", errIndex, err)
	}
	return t, err
}

func (t tree) view(read func(*bolt.Tx) error) error {
	return guard(func() error { return t.db.View(read) })
}

// evictEvery is how many lanes a checkpoint rewrites between evictions.
const evictEvery = 64

// evict takes the tree's pages out of the process's resident memory, which would
// otherwise grow with the tree. They stay in the system's cache.
func evict(tx *bolt.Tx) { disk.Evict(tx.DB().Info().Data, tx.Size()) }

func put(bucket *bolt.Bucket, key, value []byte) error {
	return bucket.Put(key, order.AppendUint32(value, recordChecksum(0, 0, key, value)))
}

// parse calls read with a value that put wrote.
func parse(key, value []byte, read func(*batchcodec.Reader)) error {
	end := len(value) - checksumSize
	if end < 0 || order.Uint32(value[end:]) != recordChecksum(0, 0, key, value[:end]) {
		return fmt.Errorf("%w: a value fails its checksum", errIndex)
	}
	r := batchcodec.NewReader(value[:end])
	read(r)
	if r.Err() != nil {
		return fmt.Errorf("%w: %w", errIndex, r.Err())
	}
	return nil
}

func listKey(id store.ListID) []byte { return binary.BigEndian.AppendUint64(nil, uint64(id)) }

func (l lane) prefix() []byte { return append(listKey(l.list), l.band) }

func (l lane) key(seq uint64) []byte { return binary.BigEndian.AppendUint64(l.prefix(), seq) }

func encodeBlock(block []item) []byte {
	b := make([]byte, 0, 8*len(block)+32)
	var previous item
	for _, it := range block {
		b = binary.AppendUvarint(b, it.seq-previous.seq)
		b = binary.AppendVarint(b, it.position-previous.position)
		b = binary.AppendVarint(b, it.deadline-previous.deadline)
		b = binary.AppendUvarint(b, uint64(it.size)<<1|uint64(it.flags&shared))
		previous = it
	}
	return b
}

func decodeBlock(key, value []byte, block []item) ([]item, error) {
	err := parse(key, value, func(r *batchcodec.Reader) {
		for it := (item{}); r.More(); block = append(block, it) {
			it.seq += r.Uvarint()
			it.position += r.Varint()
			it.deadline += r.Varint()
			packed := r.Uvarint()
			it.size, it.flags = uint32(packed>>1), flags(packed)&shared
		}
	})
	return block, err
}

// seekBlock appends the lane's first block that reaches seq, if it has one.
func seekBlock(tx *bolt.Tx, l lane, seq uint64, block []item) ([]item, error) {
	key, value := tx.Bucket(blocksBucket).Cursor().Seek(l.key(seq))
	if !bytes.HasPrefix(key, l.prefix()) {
		return block, nil
	}
	return decodeBlock(key, value, block)
}

// load reads the last checkpoint into x. The state is zero if there was none.
func (t tree) load(x *index) (state treeState, err error) {
	err = t.view(func(tx *bolt.Tx) error {
		if tx.Bucket(stateBucket) == nil {
			return nil
		}
		var version uint64
		err := parse(stateBucket, tx.Bucket(stateBucket).Get(stateBucket), func(r *batchcodec.Reader) {
			version = r.Uvarint()
			if version <= formatVersion {
				state = decodeState(r)
			}
		})
		if err != nil {
			return err
		}
		if version > formatVersion {
			return newerFormat(t.db.Path(), uint32(version))
		}
		x.totals, x.inTree = state.totals, state.lastSeq
		x.treeEnd = state.position
		return errors.Join(
			tx.Bucket(listsBucket).ForEach(func(key, value []byte) error {
				return parse(key, value, func(r *batchcodec.Reader) {
					l := &list{position: r.Varint(), ListSummary: r.Summary()}
					if l.Kind == ledger.Dropped {
						x.startDrop(l)
					} else {
						x.lists[l.ID] = l
					}
				})
			}),
			tx.Bucket(valuesBucket).ForEach(func(key, value []byte) error {
				return parse(key, value, func(r *batchcodec.Reader) {
					space, name, _ := bytes.Cut(key, []byte{0})
					x.values[valueKey{string(space), string(name)}] = record{r.Varint(), uint32(r.Uvarint())}
				})
			}))
	})
	return state, err
}

func (s treeState) encode() []byte {
	var b []byte
	for _, n := range [...]uint64{formatVersion, s.journalID, uint64(s.position), uint64(s.floor), s.lastSeq, s.lastList, uint64(s.live)} {
		b = binary.AppendUvarint(b, n)
	}
	for number, live := range s.fileLive {
		b = binary.AppendVarint(binary.AppendUvarint(b, number), live)
	}
	return b
}

func decodeState(r *batchcodec.Reader) treeState {
	s := treeState{
		journalID: r.Uvarint(), position: int64(r.Uvarint()), floor: int64(r.Uvarint()),
		totals:   totals{lastSeq: r.Uvarint(), lastList: r.Uvarint(), live: int64(r.Uvarint())},
		fileLive: map[uint64]int64{},
	}
	for r.More() {
		number := r.Uvarint()
		s.fileLive[number] = r.Varint()
	}
	return s
}

// write applies a frozen layer in one transaction, and returns the tree's size.
func (t tree) write(changes *layer) (size int64, err error) {
	err = guard(func() error {
		return t.db.Update(func(tx *bolt.Tx) error {
			size = tx.Size()
			for _, name := range [][]byte{stateBucket, listsBucket, valuesBucket, blocksBucket} {
				if _, err := tx.CreateBucketIfNotExists(name); err != nil {
					return err
				}
			}
			for id := range changes.dropped {
				if err := deletePrefix(tx.Bucket(blocksBucket), listKey(id)); err != nil {
					return err
				}
			}
			defer evict(tx)
			old, merged := make([]item, 0, blockSize), make([]item, 0, blockSize)
			for i, l := range changes.sortedLanes() {
				if i%evictEvery == evictEvery-1 {
					evict(tx)
				}
				if err := mergeLane(tx, l, changes.lanes[l], old, merged); err != nil {
					return err
				}
			}
			return errors.Join(
				putAll(tx.Bucket(listsBucket), changes.encodedLists),
				putAll(tx.Bucket(valuesBucket), changes.encodedValues),
				put(tx.Bucket(stateBucket), stateBucket, changes.state.encode()))
		})
	})
	if err != nil {
		return 0, err
	}
	return size, t.view(func(tx *bolt.Tx) error { evict(tx); return nil })
}

// pair is a key and its new value, or nil to delete it.
type pair struct{ key, value []byte }

func putAll(bucket *bolt.Bucket, pairs []pair) (err error) {
	// bbolt splits a page only at commit, so keys out of order take quadratic time.
	slices.SortFunc(pairs, func(a, b pair) int { return bytes.Compare(a.key, b.key) })
	for _, p := range pairs {
		if p.value == nil {
			err = bucket.Delete(p.key)
		} else {
			err = put(bucket, p.key, p.value)
		}
		if err != nil {
			break
		}
	}
	return err
}

func deletePrefix(bucket *bolt.Bucket, prefix []byte) error {
	var doomed []pair
	cursor := bucket.Cursor()
	for key, _ := cursor.Seek(prefix); bytes.HasPrefix(key, prefix); key, _ = cursor.Next() {
		doomed = append(doomed, pair{key: key})
	}
	return putAll(bucket, doomed)
}

// mergeLane rewrites the blocks that the changes fall into. Old and merged are empty buffers.
func mergeLane(tx *bolt.Tx, l lane, changes *entries, old, merged []item) (err error) {
	bucket := tx.Bucket(blocksBucket)
	bucket.FillPercent = 0.9
	flush := func() error {
		block := merged
		merged = merged[:0]
		if len(block) == 0 {
			return nil
		}
		return put(bucket, l.key(block[len(block)-1].seq), encodeBlock(block))
	}
	keep := func(it item) {
		merged = append(merged, it)
		if len(merged) == blockSize {
			err = errors.Join(err, flush())
		}
	}
	for from, _, more := changes.Ceiling(0); more && err == nil; {
		old, err = seekBlock(tx, l, from, old[:0])
		if err != nil {
			return err
		}
		last, rest := uint64(store.MaxSeq), old
		if len(old) > 0 {
			last = old[len(old)-1].seq
			err = bucket.Delete(l.key(last))
		}
		for seq, e := range changes.From(from) {
			if seq > last {
				break
			}
			for ; len(rest) > 0 && rest[0].seq <= seq; rest = rest[1:] {
				if rest[0].seq < seq {
					keep(rest[0])
				}
			}
			if e.flags&removed == 0 {
				keep(item{seq, e})
			}
		}
		for _, it := range rest {
			keep(it)
		}
		err = errors.Join(err, flush())
		from, _, more = changes.Ceiling(last + 1)
	}
	return err
}
