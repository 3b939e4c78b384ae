package sqlstore

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/batchcodec"
	"github.com/petrel/petrel/broker/store/internal/ledger"
)

const (
	// maxPage bounds the list of IDs in a statement.
	maxPage = 5000
	// maxUnion bounds the queries that are joined in a statement.
	maxUnion = 50
	// maxValueKey is more than a value's encoded key can take.
	maxValueKey = 2 * store.MaxValueName
)

// encodeValue puts a value's key before its data.
func encodeValue(key ledger.ValueKey, data []byte) []byte {
	name := key.Space + "\x00" + key.Name
	return append(append(binary.AppendUvarint(nil, uint64(len(name))), name...), data...)
}

func decodeValue(encoded []byte) (key ledger.ValueKey, data []byte, err error) {
	length, n := binary.Uvarint(encoded)
	if n <= 0 || length > uint64(len(encoded)-n) {
		return key, nil, fmt.Errorf("a value in PETREL_STATE: %w", batchcodec.ErrMalformed)
	}
	key.Space, key.Name, _ = strings.Cut(string(encoded[n:][:length]), "\x00")
	return key, encoded[n+int(length):], nil
}

func (t *transaction) loadLedger() (*ledger.Ledger, busyValues) {
	l, busy := ledger.New(), busyValues{}
	var (
		data  []byte
		value ledger.Value
	)
	t.query(t.statement("SELECT DATA FROM PETREL_STATE", whereTotal), func() error { return l.Decode(data, formatVersion) }, &data)
	t.query(t.statement("SELECT DATA FROM PETREL_STATE WHERE KIND = ", listRow), func() error { return l.RestoreList(data) }, &data)
	t.query(t.statement("SELECT OWNER_ID, NUM, SUBSTR(DATA, 1, ", maxValueKey, ") FROM PETREL_STATE WHERE KIND = ", valueRow, " AND ITEM_ID = 0"), func() error {
		key, _, err := decodeValue(data)
		l.Values[key], l.LastValue = value, max(l.LastValue, value.ID)
		return err
	}, &value.ID, &value.Size, &data)
	t.query(t.statement("SELECT DATA FROM PETREL_STATE WHERE KIND = ", busyRow), func() error { return busy.restore(l, data) }, &data)
	return l, busy
}

// values reads the values with some IDs.
func (t *transaction) values(ids []uint64) map[uint64][]byte {
	var (
		id   uint64
		part []byte
	)
	found := map[uint64][]byte{}
	t.query(t.statement("SELECT OWNER_ID, DATA FROM PETREL_STATE WHERE KIND = ", valueRow, " AND OWNER_ID").in(ids).add(" ORDER BY OWNER_ID, ITEM_ID"),
		func() error { found[id] = append(found[id], part...); return nil }, &id, &part)
	return found
}

// valueSet is the values of one space: the data of the busy ones, and the IDs of the rest.
type valueSet struct {
	space string
	busy  map[string][]byte
	ids   []uint64
}

func findValues(l *ledger.Ledger, busy busyValues, space string) valueSet {
	found := valueSet{space: space, busy: map[string][]byte{}}
	for key, value := range l.Values {
		switch {
		case key.Space != space:
		case busy[key] != nil:
			found.busy[key.Name] = bytes.Clone(busy[key].data)
		default:
			found.ids = append(found.ids, uint64(value.ID))
		}
	}
	slices.Sort(found.ids)
	return found
}

// each is store.Store's Values, with a call of read for each page.
func (v valueSet) each(read func(func(*transaction) error) error, visit func(name string, value []byte) error) error {
	for name, data := range v.busy {
		if err := visit(name, data); err != nil {
			return err
		}
	}
	for page := range slices.Chunk(v.ids, 100) {
		var found map[uint64][]byte
		if err := read(func(t *transaction) error { found = t.values(page); return nil }); err != nil {
			return err
		}
		for _, encoded := range found {
			key, data, err := decodeValue(encoded)
			if err == nil && key.Space == v.space {
				err = visit(key.Name, data)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

type aloneEntry struct {
	key  store.Key
	size int64
}

// Load implements ledger.Tx.
func (t *transaction) Load(keys []store.Key) (map[store.Key]int64, map[uint64]int, error) {
	sizes, refs := map[store.Key]int64{}, map[uint64]int{}
	t.alone = map[uint64]aloneEntry{}
	found := func(e aloneEntry) { t.alone[e.key.Seq], sizes[e.key], refs[e.key.Seq] = e, e.size, 1 }
	var seqs []uint64
	for _, key := range keys {
		if e, ok := t.recent[key.Seq]; ok {
			found(e)
		} else {
			seqs = append(seqs, key.Seq)
		}
	}
	if len(seqs) == 0 {
		return sizes, refs, t.err
	}
	slices.Sort(seqs)
	seqs = slices.Compact(seqs)
	var (
		seq, id uint64
		mark    string
		number  int64
		kind    int
	)
	t.query(t.statement("SELECT ID, XID, CASE WHEN XID = '", sharedMark, "' THEN 0 ELSE LENGTH(MSG) END FROM ACTIVEMQ_MSGS", t.dialect.byKey, " WHERE ID").in(seqs), func() error {
		if mark == sharedMark {
			return nil
		}
		key := store.Key{Seq: seq}
		_, err := fmt.Sscanf(mark, laneFormat, &key.List, &key.Band)
		found(aloneEntry{key, number})
		return err
	}, &seq, &mark, &number)

	wanted := stateKeys{}
	for _, key := range keys {
		// An entry whose message has lost its row must still be found, to be removed.
		if _, alone := t.alone[key.Seq]; !alone {
			wanted.add(int(key.Band), uint64(key.List), key.Seq)
			wanted.add(refsRow, 0, key.Seq)
		}
	}
	for groups := range slices.Chunk(wanted.groups(), maxUnion) {
		s := t.statement()
		for i, group := range groups {
			if i > 0 {
				s.add(" UNION ALL ")
			}
			s.add("SELECT KIND, OWNER_ID, ITEM_ID, NUM FROM PETREL_STATE", t.dialect.byKey).where(group)
		}
		t.query(s, func() error {
			if kind == refsRow {
				refs[seq] = int(number)
			} else {
				sizes[store.Key{List: store.ListID(id), Band: uint8(kind), Seq: seq}] = number
			}
			return nil
		}, &kind, &id, &seq, &number)
	}
	return sizes, refs, t.err
}

// Scan implements ledger.Tx. To read payloads, the transaction must see one snapshot.
func (t *transaction) Scan(query store.Query) ([]store.Entry, error) {
	entries, sizes := t.scanIndex(query)
	if !query.IndexOnly && len(entries) > 0 {
		t.readPayloads(entries, sizes)
	}
	for i := range entries {
		if !query.PastDamage {
			t.err = cmp.Or(t.err, entries[i].Damage)
		}
	}
	if t.err != nil {
		return nil, t.err
	}
	return entries, nil
}

func (t *transaction) scanIndex(query store.Query) (entries []store.Entry, sizes []int) {
	query.UpTo = min(query.UpTo, store.MaxSeq)
	if query.After >= query.UpTo {
		return nil, nil
	}
	limit := min(query.MaxCount, maxPage)
	s := t.statement("(SELECT ID, EXPIRATION, LENGTH(MSG) FROM ACTIVEMQ_MSGS WHERE XID = ").text(laneMark(query.List, query.Band))
	s.add(" AND ID > ", query.After, " AND ID <= ", query.UpTo, " ORDER BY ID LIMIT ", limit, ") UNION ALL ",
		"(SELECT ITEM_ID, COALESCE((SELECT EXPIRATION FROM ACTIVEMQ_MSGS WHERE ID = ITEM_ID), 0), NUM FROM PETREL_STATE",
		" WHERE KIND = ", query.Band, " AND OWNER_ID = ", query.List, " AND ITEM_ID > ", query.After, " AND ITEM_ID <= ", query.UpTo,
		" ORDER BY ITEM_ID LIMIT ", limit, ") ORDER BY 1 LIMIT ", limit)
	var (
		entry       store.Entry
		size, total int
	)
	t.query(s, func() error {
		if len(entries) == 0 || !query.Filled(len(entries), total) {
			entries, sizes, total = append(entries, entry), append(sizes, size), total+size
		}
		return nil
	}, &entry.Seq, &entry.Deadline, &size)
	return entries, sizes
}

func (t *transaction) readPayloads(entries []store.Entry, sizes []int) {
	var (
		seq  uint64
		part []byte
		seqs []uint64
	)
	bySeq := make(map[uint64]*store.Entry, len(entries))
	for i := range entries {
		seqs, bySeq[entries[i].Seq] = append(seqs, entries[i].Seq), &entries[i]
	}
	t.query(t.statement("SELECT ID, MSG FROM ACTIVEMQ_MSGS", t.dialect.byKey, " WHERE ID").in(seqs), func() error { bySeq[seq].Payload = part; return nil }, &seq, &part)
	short := func() (seqs []uint64) {
		for i, entry := range entries {
			if len(entry.Payload) != sizes[i] {
				seqs = append(seqs, entry.Seq)
			}
		}
		return seqs
	}
	seqs = short()
	if len(seqs) == 0 {
		return
	}
	t.query(t.statement("SELECT OWNER_ID, DATA FROM PETREL_STATE WHERE KIND = ", partRow, " AND OWNER_ID").in(seqs).add(" ORDER BY OWNER_ID, ITEM_ID"),
		func() error { bySeq[seq].Payload = append(bySeq[seq].Payload, part...); return nil }, &seq, &part)
	for i := range entries {
		if entry := &entries[i]; len(entry.Payload) != sizes[i] {
			entry.Damage = fmt.Errorf("message %d is missing from ACTIVEMQ_MSGS, or is not of the length that was stored", entry.Seq)
			entry.Payload, entry.Size = nil, int64(sizes[i])
		}
	}
}
