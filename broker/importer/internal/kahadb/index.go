package kahadb

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/petrel/petrel/broker/importer/internal/source"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// The versions of the index that are read. The oldest came with ActiveMQ 5.9.
const oldestIndex, sizedIndex, newestIndex = 5, 6, 7

// checkpoint is what the index says of the journal.
type checkpoint struct {
	// lastUpdate is the last record that the index is sure to have, and firstOpen the first of any transaction that had not ended.
	lastUpdate, firstOpen location
}

type indexReader struct {
	*pageFile
	store   *store
	version int32
}

// readIndex returns the zero checkpoint if there is no index, so that the whole journal is replayed.
func (s *store) readIndex() (c checkpoint, err error) {
	pages, err := openPages(s.journal.Folder, "db")
	if pages == nil {
		s.noteMissingIndex("db.data")
		return c, err
	}
	defer pages.close()
	in := pages.value(0)
	in.int32() // whether it was closed
	root := in.int64()
	c.lastUpdate, c.firstOpen = in.optionalLocation(), in.optionalLocation()
	in.optionalLocation() // the producers' last ids
	r := indexReader{pages, s, in.int32()}
	if in.err == nil && (r.version < oldestIndex || r.version > newestIndex) {
		return c, fmt.Errorf("%s has version %d, and Petrel reads %d to %d, which ActiveMQ 5.9 to 6 write", pages.path, r.version, oldestIndex, newestIndex)
	}
	in.optionalLocation() // which files acknowledge which
	if len(in.rest) > 0 {
		s.decoder.Version = int(in.int32())
	}
	if in.err != nil {
		return c, in.err
	}
	return c, walkTree(pages, root, (*input).text, r.readDestination)
}

func (r indexReader) readDestination(key string, in *input) error {
	kindText, name, _ := strings.Cut(key, ":")
	kind, kindErr := strconv.ParseInt(kindText, 10, 8)
	named, err := destinationOf(kind, name)
	if err := cmp.Or(kindErr, err); err != nil {
		in.failf("%v", err)
		return nil
	}
	d := r.store.destination(named)
	usual := in.int64()
	in.take(16) // the messages by location and by id
	var subscriptions, waiting, records int64
	hasSubscriptions := in.bool()
	if hasSubscriptions {
		subscriptions = in.int64()
		in.int64() // each subscription's last acknowledgement
		waiting, records = in.int64(), in.int64()
	}
	low, high := in.int64(), in.int64()
	if r.version >= newestIndex {
		in.int64() // statistics
	}
	if hasSubscriptions != d.isTopic() || len(d.entries) > 0 {
		in.failf("%q is not described as what it is", name)
	}
	if in.err != nil {
		return nil
	}
	for _, root := range [...]int64{usual, low, high} {
		if err := r.readEntries(d, root); err != nil {
			return err
		}
	}
	slices.SortFunc(d.entries, func(a, b entry) int { return cmp.Compare(a.order, b.order) })
	if hasSubscriptions {
		return r.readSubscriptions(d, subscriptions, waiting, records)
	}
	return nil
}

func (r indexReader) readEntries(d *destination, root int64) error {
	last := int64(-1)
	return walkTree(r.pageFile, root, (*input).int64, func(order int64, in *input) error {
		e := entry{id: digestOf([]byte(in.text())), at: in.location(), order: order}
		if r.version >= sizedIndex {
			in.int32()
		}
		if order <= last {
			in.failf("the messages of %q are out of order", d.name.Name)
		}
		if !d.isTopic() {
			e.holders = 1
		}
		d.entries, last = append(d.entries, e), order
		return nil
	})
}

func (r indexReader) readSubscriptions(d *destination, tree, waiting, records int64) error {
	err := walkTree(r.pageFile, tree, (*input).text, func(key string, in *input) error {
		body, size := protowire.ConsumeBytes(in.rest)
		in.take(max(size, 0))
		f, parseErr := parseFields(body)
		info, err := source.Decode[*wire.SubscriptionInfo](&r.store.decoder, f.bytes[subscriberInfo])
		if err := cmp.Or(parseErr, err); err != nil {
			in.failf("subscription %q: %v", key, err)
		}
		d.subscriptions[key] = &subscription{info: info}
		return nil
	})
	if err != nil {
		return err
	}
	err = walkList(r.pageFile, records, func(key string, in *input) {
		if at, s := in.location(), d.subscriptions[key]; s != nil {
			s.at = at
		}
	})
	if err != nil {
		return err
	}
	return walkList(r.pageFile, waiting, func(key string, in *input) {
		s := d.subscriptions[key]
		for n := in.int32(); n > 0 && in.err == nil; n-- {
			isRange, first := in.bool(), in.int64()
			last := first
			if isRange {
				last = in.int64()
			}
			// The last number is for a message that is yet to come, and so has no entry.
			i := sort.Search(len(d.entries), func(i int) bool { return d.entries[i].order >= first })
			for ; s != nil && i < len(d.entries) && d.entries[i].order <= last; i++ {
				d.hold(s, i)
			}
		}
	})
}
