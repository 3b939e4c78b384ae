package snapshot

import (
	"bufio"
	"container/heap"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/petrel/petrel/broker/store"
)

// pageBudget is about the most payload that an export holds, over all lists.
const pageBudget = 16 << 20

// Export writes all that a store holds. Nothing may be submitted meanwhile.
func Export(ctx context.Context, w io.Writer, s store.Store) (Totals, error) {
	catalog, err := s.Catalog()
	if err != nil {
		return Totals{}, err
	}
	spaces, err := spacesOf(s)
	if err != nil {
		return Totals{}, err
	}
	buffered := bufio.NewWriterSize(w, 64<<10)
	e := exporter{store: s, encoder: json.NewEncoder(buffered)}
	if err := e.encoder.Encode(header{formatName, version, catalog.LastSeq, catalog.LastList}); err != nil {
		return e.Totals, err
	}
	for _, l := range catalog.Lists {
		if l.Kind == unfinished {
			return e.Totals, errors.New("the store holds an import that did not finish")
		} else if int(l.Kind) >= len(kindNames) {
			return e.Totals, fmt.Errorf("%s is a kind of list that this Petrel does not know: upgrade Petrel", l.Label())
		}
		e.Lists++
		described := list{l.ID, kindNames[l.Kind], text(l.Destination), text(l.ClientID), text(l.Name), text(l.Selector), l.Extra}
		if err := e.write(line{List: &described}); err != nil {
			return e.Totals, err
		}
	}
	for band := range uint8(store.Bands) {
		if err := e.band(ctx, catalog.Lists, band); err != nil {
			return e.Totals, err
		}
	}
	for _, space := range spaces {
		err := s.Values(space, func(name string, data []byte) error {
			e.Values++
			return e.write(line{Value: &value{space, text(name), data}})
		})
		if err != nil {
			return e.Totals, err
		}
	}
	if err := e.encoder.Encode(line{End: &e.Totals}); err != nil {
		return e.Totals, err
	}
	return e.Totals, buffered.Flush()
}

func spacesOf(s store.Store) ([]string, error) {
	lister, ok := s.(store.SpaceLister)
	if !ok {
		return nil, fmt.Errorf("a %T cannot list its value spaces: %w", s, errors.ErrUnsupported)
	}
	return lister.Spaces()
}

type exporter struct {
	Totals
	store   store.Store
	encoder *json.Encoder
}

func (e *exporter) write(l line) error {
	l.CRC32 = checksum(l.op())
	return e.encoder.Encode(l)
}

// band merges one band of all the lists, so that a shared message is written once.
func (e *exporter) band(ctx context.Context, lists []store.ListSummary, band uint8) error {
	var open cursors
	for _, l := range lists {
		if l.Counts[band] == 0 {
			continue
		}
		c := &cursor{query: store.Query{List: l.ID, Band: band, UpTo: store.MaxSeq, MaxCount: 1000, MaxBytes: 1 + pageBudget/len(lists)}}
		if err := e.resume(&open, c); err != nil {
			return err
		}
	}
	for len(open) > 0 {
		first := open[0].page[0]
		m := message{Seq: first.Seq, Band: band, Deadline: first.Deadline, Data: first.Payload}
		for len(open) > 0 && open[0].page[0].Seq == m.Seq {
			c := heap.Pop(&open).(*cursor)
			m.Lists = append(m.Lists, c.query.List)
			c.query.After, c.page = m.Seq, c.page[1:]
			if err := e.resume(&open, c); err != nil {
				return err
			}
		}
		e.Messages++
		if err := errors.Join(e.write(line{Message: &m}), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// resume puts a cursor among the open ones, unless its list has no more.
func (e *exporter) resume(open *cursors, c *cursor) (err error) {
	if len(c.page) == 0 {
		c.page, err = e.store.Scan(c.query)
	}
	if len(c.page) > 0 {
		heap.Push(open, c)
	}
	return err
}

type cursor struct {
	query store.Query
	page  []store.Entry
}

// cursors is a heap by next sequence number, then list.
type cursors []*cursor

func (c cursors) Len() int      { return len(c) }
func (c cursors) Swap(i, j int) { c[i], c[j] = c[j], c[i] }
func (c *cursors) Push(x any)   { *c = append(*c, x.(*cursor)) }

func (c cursors) Less(i, j int) bool {
	a, b := c[i].page[0].Seq, c[j].page[0].Seq
	return a < b || a == b && c[i].query.List < c[j].query.List
}

func (c *cursors) Pop() any {
	last := (*c)[len(*c)-1]
	*c = (*c)[:len(*c)-1]
	return last
}
