package journal

import (
	"cmp"
	"slices"

	bolt "go.etcd.io/bbolt"
)

const (
	// evictAfterReads is how many blocks are read between evictions.
	evictAfterReads = 256
	// minReadAhead is the fewest items that are kept of a block.
	minReadAhead = 8
	// laneItems is the memory that a lane takes in the cache besides its items, in items.
	laneItems = 3
)

// blockCache keeps the part of the tree that each lane last read. The more
// lanes are read, the less each keeps, so that thousands do not evict one another.
type blockCache struct {
	lanes map[lane]cachedBlock
	// held and limit count items.
	held, limit int
	reads       int
	scratch     []item
}

// cachedBlock is all that the tree has of a lane from a sequence number up to
// the last item. Without items, it has nothing from there on.
type cachedBlock struct {
	from  uint64
	items []item
}

func newBlockCache(pages int) blockCache {
	return blockCache{lanes: map[lane]cachedBlock{}, limit: max(pages, 2) * pageSize / itemSize}
}

func itemsFrom(items []item, seq uint64) []item {
	i, _ := slices.BinarySearchFunc(items, seq, func(it item, seq uint64) int { return cmp.Compare(it.seq, seq) })
	return items[i:]
}

// get returns the next items at or after seq, if it knows them.
func (c *blockCache) get(l lane, seq uint64) (items []item, found bool) {
	block, found := c.lanes[l]
	if !found || seq < block.from {
		return nil, false
	}
	items = itemsFrom(block.items, seq)
	return items, len(items) > 0 || len(block.items) == 0
}

// load reads the next items at or after seq, and keeps them.
func (c *blockCache) load(t tree, l lane, seq uint64) ([]item, error) {
	err := t.view(func(tx *bolt.Tx) (err error) {
		c.reads++
		if c.reads%evictAfterReads == 0 {
			evict(tx)
		}
		c.scratch, err = seekBlock(tx, l, seq, c.scratch[:0])
		return err
	})
	if err != nil {
		return nil, err
	}
	c.remove(l)
	block := cachedBlock{seq, c.scratch}
	if share := max(c.limit/(len(c.lanes)+1)-laneItems, minReadAhead); len(block.items) > share {
		block.items = itemsFrom(block.items, seq)
		block.items = block.items[:min(len(block.items), share)]
	}
	if len(block.items) > 0 {
		block.from = min(seq, block.items[0].seq)
	}
	block.items = slices.Clone(block.items)
	c.held += len(block.items) + laneItems
	for other := range c.lanes {
		if c.held <= c.limit {
			break
		}
		c.remove(other)
	}
	c.lanes[l] = block
	return itemsFrom(block.items, seq), nil
}

func (c *blockCache) remove(l lane) {
	if block, found := c.lanes[l]; found {
		c.held -= len(block.items) + laneItems
		delete(c.lanes, l)
	}
}

// forget drops what a checkpoint has outdated.
func (c *blockCache) forget(changes *layer) {
	for l := range c.lanes {
		if changes.lanes[l] != nil || changes.dropped[l.list] {
			c.remove(l)
		}
	}
}
