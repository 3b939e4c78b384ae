package snapshot

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/petrel/petrel/broker/store"
)

const (
	// unfinished is the kind of a list that exists only during an import. A
	// broker refuses a store with a kind that it does not know, so a half-filled
	// store is never served.
	unfinished store.ListKind = 255
	batchBytes                = 4 << 20
	maxLine                   = math.MaxInt32
)

// ErrNotEmpty is Import's refusal of a store that has been used.
var ErrNotEmpty = errors.New("the store is not empty: import into a new directory or database")

// Import fills an empty store from what Export wrote. If it fails it empties the
// store again; if it is killed, it can be run again.
func Import(ctx context.Context, r io.Reader, s store.Store) (Totals, error) {
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(make([]byte, 64<<10), maxLine)
	im := importer{store: s, lines: lines, lists: map[store.ListID]bool{}}
	if err := im.readHeader(); err != nil {
		return Totals{}, err
	}
	catalog, err := s.Catalog()
	if err != nil {
		return Totals{}, err
	}
	interrupted := slices.ContainsFunc(catalog.Lists, func(l store.ListSummary) bool { return l.Kind == unfinished })
	if len(catalog.Lists) > 0 && !interrupted {
		return Totals{}, ErrNotEmpty
	}
	if interrupted {
		if err := empty(s); err != nil {
			return Totals{}, err
		}
	}
	if err := im.run(ctx); err != nil {
		return Totals{}, errors.Join(err, empty(s))
	}
	return im.Totals, nil
}

func empty(s store.Store) error {
	catalog, err := s.Catalog()
	if err != nil {
		return err
	}
	var ops []store.Op
	for _, l := range catalog.Lists {
		ops = append(ops, store.Op{Kind: store.DropList, Key: store.Key{List: l.ID}})
	}
	spaces, err := spacesOf(s)
	for _, space := range spaces {
		err = errors.Join(err, s.Values(space, func(name string, _ []byte) error {
			ops = append(ops, store.Op{Kind: store.DeleteValue, Value: &store.Value{Space: space, Name: name}})
			return nil
		}))
	}
	if err != nil {
		return err
	}
	return store.Apply(s, ops...)
}

type importer struct {
	Totals
	header header
	store  store.Store
	lines  *bufio.Scanner
	number int
	lists  map[store.ListID]bool
}

// next returns the next line that is not blank, or nil at the end.
func (im *importer) next() ([]byte, error) {
	for im.lines.Scan() {
		im.number++
		if data := bytes.TrimSpace(im.lines.Bytes()); len(data) > 0 {
			return data, nil
		}
	}
	return nil, im.lines.Err()
}

func (im *importer) readHeader() error {
	data, err := im.next()
	if err != nil {
		return err
	}
	if data == nil {
		return errors.New("the snapshot is empty")
	}
	h := &im.header
	if err := json.Unmarshal(data, h); h.Format == formatName && h.Version > version {
		return fmt.Errorf("the snapshot has format version %d, and this Petrel reads up to %d: upgrade Petrel", h.Version, version)
	} else if err != nil {
		return fmt.Errorf("line %d is not the header that `petrel export` writes: %w", im.number, err)
	} else if h.Format != formatName || h.Version < 1 || h.LastSeq > store.MaxSeq || h.LastList >= math.MaxInt64 {
		return errors.New("this is not a snapshot: it lacks the first line that `petrel export` writes")
	}
	return nil
}

func (im *importer) run(ctx context.Context) error {
	marker := &store.List{ID: im.header.LastList + 1, Kind: unfinished, Destination: "an import that did not finish; run it again"}
	ops := []store.Op{{Kind: store.PutList, List: marker}}
	if im.header.LastSeq > 0 { // a message in no list only raises the store's LastSeq
		ops = append(ops, store.Op{Kind: store.AddMessage, Key: store.Key{Seq: im.header.LastSeq}, Message: &store.Message{}})
	}
	for size := int64(0); ; {
		data, err := im.next()
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		if data == nil {
			return fmt.Errorf("the snapshot is cut short after line %d", im.number)
		}
		op, end, err := im.decode(data)
		if err != nil {
			return fmt.Errorf("snapshot line %d: %w", im.number, err)
		}
		if end {
			break
		}
		ops = append(ops, op)
		size += op.Size()
		if size >= batchBytes {
			if err := store.Apply(im.store, ops...); err != nil {
				return err
			}
			ops, size = nil, 0
		}
	}
	if data, err := im.next(); err != nil {
		return err
	} else if data != nil {
		return fmt.Errorf("snapshot line %d: there is more after the snapshot's end", im.number)
	}
	return store.Apply(im.store, append(ops, store.Op{Kind: store.DropList, Key: store.Key{List: marker.ID}})...)
}

func (im *importer) decode(data []byte) (op store.Op, end bool, err error) {
	var l line
	if err := json.Unmarshal(data, &l); err != nil {
		return op, false, err
	}
	switch op = l.op(); {
	case l.List != nil:
		err = im.admitList(l.List)
	case l.Message != nil:
		err = im.admitMessage(l.Message)
	case l.Value != nil:
		im.Values++
	case l.End == nil:
		return op, false, errors.New("it is not a list, a message, a value or the end")
	case *l.End != im.Totals:
		return op, false, fmt.Errorf("the snapshot should hold %+v, and holds %+v", *l.End, im.Totals)
	default:
		return op, true, nil
	}
	if err = cmp.Or(err, op.Validate()); err == nil && checksum(op) != l.CRC32 {
		err = errors.New("the data fails its checksum")
	}
	return op, false, err
}

func (im *importer) admitList(l *list) error {
	if im.lists[l.ID] || l.ID > im.header.LastList {
		return fmt.Errorf("list %d is repeated, or above lastList", l.ID)
	}
	if slices.Index(kindNames, l.Kind) <= 0 {
		return fmt.Errorf("a list cannot be of kind %q", l.Kind)
	}
	im.Lists++
	im.lists[l.ID] = true
	return nil
}

func (im *importer) admitMessage(m *message) error {
	im.Messages++
	if len(m.Lists) == 0 || slices.ContainsFunc(m.Lists, func(id store.ListID) bool { return !im.lists[id] }) {
		return fmt.Errorf("message %d is in a list that no earlier line describes", m.Seq)
	}
	return nil
}
