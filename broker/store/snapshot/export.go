package snapshot

import (
	"bufio"
	"container/heap"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/petrel/petrel/broker/store"
)

// An export holds about this much payload, and this many keys, over all lists.
const (
	payloadBudget = 8 << 20
	keyBudget     = 1 << 19
	maxPage       = 1000
)

// Export writes all that a store holds. Nothing may be submitted meanwhile.
func Export(ctx context.Context, w io.Writer, s store.Reader) (Totals, error) {
	summary, err := ExportFrom(ctx, w, s, OriginOf("", store.Status{}))
	return summary.Totals, err
}

// ExportFrom is [Export] with an origin, to which it adds the store's position.
func ExportFrom(ctx context.Context, w io.Writer, s store.Reader, origin Origin) (Summary, error) {
	catalog, err := s.Catalog()
	if err != nil {
		return Summary{}, err
	}
	origin = origin.at(s, catalog)
	totals, err := write(ctx, w, s, catalog, origin)
	return Summary{totals, origin}, err
}

func write(ctx context.Context, w io.Writer, s store.Reader, catalog store.Catalog, origin Origin) (Totals, error) {
	spaces, err := spacesOf(s)
	if err != nil {
		return Totals{}, err
	}
	buffered := bufio.NewWriterSize(w, 64<<10)
	e := exporter{store: s, encoder: json.NewEncoder(buffered)}
	if err := e.encoder.Encode(header{formatName, version, catalog.LastSeq, catalog.LastList, origin}); err != nil {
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

func spacesOf(s store.Reader) ([]string, error) {
	lister, ok := s.(store.SpaceLister)
	if !ok {
		return nil, fmt.Errorf("a %T cannot list its value spaces: %w", s, errors.ErrUnsupported)
	}
	return lister.Spaces()
}

type exporter struct {
	Totals
	store   store.Reader
	encoder *json.Encoder
}

func (e *exporter) write(l line) error {
	l.CRC32 = checksum(l.op())
	return e.encoder.Encode(l)
}

// band merges one band of all the lists by their indexes, so that a shared
// message is read once and written once.
func (e *exporter) band(ctx context.Context, lists []store.ListSummary, band uint8) error {
	var open cursors
	for _, l := range lists {
		if l.Counts[band] == 0 {
			continue
		}
		c := &cursor{query: store.Query{
			List: l.ID, Band: band, UpTo: store.MaxSeq,
			MaxCount: min(maxPage, 1+keyBudget/len(lists)), MaxBytes: 1 + payloadBudget/len(lists),
		}}
		if err := e.resume(&open, c); err != nil {
			return err
		}
	}
	for len(open) > 0 {
		first, err := open[0].entry(e.store)
		if err != nil {
			return err
		}
		m := message{Seq: first.Seq, Band: band, Deadline: first.Deadline, Data: first.Payload}
		for len(open) > 0 && open[0].seqs[0] == m.Seq {
			c := heap.Pop(&open).(*cursor)
			m.Lists = append(m.Lists, c.query.List)
			c.advance()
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
func (e *exporter) resume(open *cursors, c *cursor) error {
	if len(c.seqs) == 0 {
		query := c.query
		query.IndexOnly = true
		page, err := e.store.Scan(query)
		if err != nil || len(page) == 0 {
			return err
		}
		c.seqs = make([]uint64, len(page))
		for i := range page {
			c.seqs[i] = page[i].Seq
		}
	}
	heap.Push(open, c)
	return nil
}

// cursor is a place in one band of one list.
type cursor struct {
	query store.Query
	// seqs are the next entries. Loaded has the first of them whole, if any were read ahead.
	seqs   []uint64
	loaded []store.Entry
}

// entry returns the next entry with its payload.
func (c *cursor) entry(from store.Reader) (store.Entry, error) {
	if len(c.loaded) > 0 {
		return c.loaded[0], nil
	}
	page, err := from.Scan(c.query)
	if err != nil {
		return store.Entry{}, err
	}
	if len(page) == 0 || page[0].Seq != c.seqs[0] {
		return store.Entry{}, errors.New("the store changed during the export")
	}
	// A page's last payload may be of any size, and thousands of lists may hold a page.
	if last := len(page) - 1; last > 0 && len(page[last].Payload) > c.query.MaxBytes {
		page = slices.Delete(page, last, last+1)
	}
	c.loaded = page
	return page[0], nil
}

func (c *cursor) advance() {
	c.query.After, c.seqs = c.seqs[0], c.seqs[1:]
	if len(c.loaded) > 0 {
		c.loaded[0], c.loaded = store.Entry{}, c.loaded[1:]
	}
}

// cursors is a heap by next sequence number, then list.
type cursors []*cursor

func (c cursors) Len() int      { return len(c) }
func (c cursors) Swap(i, j int) { c[i], c[j] = c[j], c[i] }
func (c *cursors) Push(x any)   { *c = append(*c, x.(*cursor)) }

func (c cursors) Less(i, j int) bool {
	a, b := c[i].seqs[0], c[j].seqs[0]
	return a < b || a == b && c[i].query.List < c[j].query.List
}

func (c *cursors) Pop() any {
	last := (*c)[len(*c)-1]
	*c = (*c)[:len(*c)-1]
	return last
}
