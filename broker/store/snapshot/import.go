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

const maxLine = math.MaxInt32

// Import fills an empty store from what Export wrote. If it fails it empties the
// store again; if it is killed, it can be run again.
func Import(ctx context.Context, r io.Reader, s store.Store) (Totals, error) {
	summary, err := Restore(ctx, r, s)
	return summary.Totals, err
}

// Restore is [Import], and also returns the export's origin.
func Restore(ctx context.Context, r io.Reader, s store.Store) (Summary, error) {
	im, err := newImporter(r)
	if err != nil {
		return Summary{}, err
	}
	return im.summary(Fill(s, im.header.LastList, func(f *Filler) error {
		return im.run(ctx, func(op store.Op) error {
			f.Put(op)
			return f.Err()
		})
	}))
}

// Verify reads a whole export, and checks all that Import would.
func Verify(ctx context.Context, r io.Reader) (Summary, error) {
	im, err := newImporter(r)
	if err != nil {
		return Summary{}, err
	}
	return im.summary(im.run(ctx, func(store.Op) error { return nil }))
}

func newImporter(r io.Reader) (*importer, error) {
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(make([]byte, 64<<10), maxLine)
	im := &importer{lines: lines, lists: map[store.ListID]bool{}}
	return im, im.readHeader()
}

func (im *importer) summary(err error) (Summary, error) {
	if err != nil {
		return Summary{}, err
	}
	return Summary{im.Totals, im.header.Origin}, nil
}

type importer struct {
	Totals
	header header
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

func (im *importer) run(ctx context.Context, put func(store.Op) error) error {
	if im.header.LastSeq > 0 { // a message in no list only raises the store's LastSeq
		if err := put(store.Op{Kind: store.AddMessage, Key: store.Key{Seq: im.header.LastSeq}, Message: &store.Message{}}); err != nil {
			return err
		}
	}
	for {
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
		if err := put(op); err != nil {
			return err
		}
	}
	if data, err := im.next(); err != nil {
		return err
	} else if data != nil {
		return fmt.Errorf("snapshot line %d: there is more after the snapshot's end", im.number)
	}
	return nil
}

func (im *importer) decode(data []byte) (op store.Op, end bool, err error) {
	var l line
	if err := json.Unmarshal(data, &l); err != nil {
		return op, false, err
	}
	op = l.op()
	switch {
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
	err = cmp.Or(err, op.Validate())
	if err == nil && checksum(op) != l.CRC32 {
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
