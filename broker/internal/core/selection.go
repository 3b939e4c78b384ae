package core

import "slices"

// An operator first looks at messages, and then acts on them. A backlog's messages
// arrive in the order of their seqs, so the highest seq that was seen keeps later ones out of the action.

// readsMessages reports whether it takes a message's content to tell whether it is chosen.
func (s *Selection) readsMessages() bool { return s.Selector != "" || len(s.IDs) > 0 || s.Match != nil }

// Count returns how many messages a selection chooses, those in flight included, and a
// seq that none of them is above and every later arrival is.
func (c *Core) Count(s Selection) (count int64, upTo uint64, err error) {
	if s.readsMessages() || len(s.Seqs) > 0 || s.UpTo > 0 || s.Limit > 0 {
		for seen, err := range c.Browse(s) {
			if err != nil {
				return 0, 0, err
			}
			count, upTo = count+1, max(upTo, seen.Seq)
		}
		return count, upTo, nil
	}
	err = c.locked(func() error {
		b, err := c.backlogOf(&s)
		if err != nil {
			return err
		}
		count = b.count
		for _, l := range b.lanes {
			upTo = max(upTo, l.lastSeq)
		}
		return nil
	})
	return count, upTo, err
}

// narrowTo keeps a new cursor from reading outside a selection's seqs.
func (cur *cursor) narrowTo(s *Selection) {
	cur.seqs = slices.Sorted(slices.Values(s.Seqs))
	for i := range cur.extent {
		x := &cur.extent[i]
		if s.UpTo > 0 {
			x.upTo = min(x.upTo, s.UpTo)
		}
		if len(cur.seqs) > 0 {
			x.upTo = min(x.upTo, cur.seqs[len(cur.seqs)-1])
		}
	}
}

// start returns the seq after which the next page begins.
func (cur *cursor) start() uint64 {
	next, _ := slices.BinarySearch(cur.seqs, cur.after+1)
	if next == len(cur.seqs) {
		return cur.after
	}
	return min(cur.seqs[next]-1, cur.extent[0].upTo)
}

// confine takes out of a page the messages that are not among the cursor's seqs.
func (cur *cursor) confine(p page) page {
	if len(cur.seqs) > 0 {
		p.items = slices.DeleteFunc(p.items, func(item pageItem) bool {
			_, found := slices.BinarySearch(cur.seqs, item.seq)
			return !found
		})
	}
	return p
}
