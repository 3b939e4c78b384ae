package journal

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/petrel/petrel/broker/store/internal/dirlock"
	"github.com/petrel/petrel/broker/store/internal/disk"
)

// busySpares is how many finished files a busy journal keeps for reuse, which
// is cheaper than pre-writing new ones.
const busySpares = 4

var zeros [64 << 10]byte

// spares are files that are written out and wait to become part of the log.
// They are also the reserve that is given up when the disk has no other room,
// so this type keeps watch on free space too. A volatile journal's one spare is
// only that reserve.
type spares struct {
	dir    disk.Dir
	lock   *dirlock.Lock
	config Config
	wanted signal

	// low means that free space is below the reserve. starved means that a write
	// has failed for lack of space, and that no spare has been had since.
	low, starved atomic.Bool
	// free is the disk's free space at the last look.
	size, free atomic.Int64
	named      atomic.Uint64
	// taken counts the files that the log has started since trimToDemand.
	taken atomic.Int64

	mu    sync.Mutex
	ready []spare
}

type spare struct {
	name string
	size int64
}

func (p *spares) full() bool { return p.low.Load() || p.starved.Load() }

// checkSpace returns the free space, or the reserve if the system will not say.
func (p *spares) checkSpace() int64 {
	free, err := p.dir.Free()
	known := min(free, math.MaxInt64/2)
	if err != nil {
		free, known = p.config.Reserve, math.MaxInt64/2 // and no batch is refused for its size
	} else {
		p.lock.NoteFree(free)
	}
	p.free.Store(known)
	if low := free < p.config.Reserve; p.low.Swap(low) != low {
		if low {
			p.config.Logger.Warn("the journal's disk is nearly full: sends wait until consumers make room", "dir", p.config.Dir, "free", free, "reserve", p.config.Reserve)
		} else {
			p.config.Logger.Info("the journal's disk has room again", "dir", p.config.Dir, "free", free)
		}
	}
	return free
}

func (p *spares) newName() string { return fmt.Sprint(p.config.sparePrefix(), p.named.Add(1)) }

// fits reports whether a file of some size can serve as a spare.
func (p *spares) fits(size int64) bool {
	return !p.config.Volatile && size <= p.config.MaxFileLength && size >= p.config.MaxFileLength-p.config.MaxFileLength/8
}

// adopt keeps a few of the spares that an earlier term left.
func (p *spares) adopt() error {
	names, err := p.dir.Names()
	if err != nil {
		return err
	}
	for _, name := range names {
		var number uint64
		if _, err := fmt.Sscanf(name, p.config.sparePrefix()+"%d", &number); err != nil || strings.Contains(name, ".") {
			continue
		}
		p.named.Store(max(p.named.Load(), number))
		file, err := p.dir.Open(name)
		if err != nil {
			return err
		}
		size, err := file.Size()
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
		if p.fits(size) && p.count() < busySpares {
			p.add(spare{name, size})
		} else if err := p.dir.Remove(name); err != nil {
			return err
		}
	}
	return nil
}

func (p *spares) count() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.ready)
}

func (p *spares) add(s spare) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ready = append(p.ready, s)
	p.size.Add(s.size)
	p.starved.Store(false)
}

// pop takes a spare if there are more than keep.
func (p *spares) pop(keep int) (spare, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.ready) <= keep {
		return spare{}, false
	}
	s := p.ready[0]
	p.ready = p.ready[1:]
	p.size.Add(-s.size)
	return s, true
}

// take opens a spare, or an empty file if none is ready.
func (p *spares) take() (spare, disk.File, error) {
	defer p.wanted.raise()
	p.taken.Add(1)
	if !p.config.Volatile {
		if s, ok := p.pop(0); ok {
			file, err := p.dir.Open(s.name)
			return s, file, err
		}
	}
	s := spare{name: p.newName()}
	file, err := p.dir.Create(s.name)
	return s, file, err
}

// trim removes all but keep spares, and reports whether that freed any space.
func (p *spares) trim(keep int) (freed bool) {
	for s, ok := p.pop(keep); ok; s, ok = p.pop(keep) {
		if err := p.dir.Remove(s.name); err != nil {
			p.config.Logger.Warn("cannot remove a spare journal file", "error", err)
		} else {
			freed = true
		}
	}
	return freed
}

// trimToDemand keeps as many spares as the log has used since the last call, from one up to most.
func (p *spares) trimToDemand(most int) { p.trim(max(1, min(most, int(p.taken.Swap(0))))) }

// sacrifice answers a write that found the disk full, and reports whether it
// is worth trying again.
func (p *spares) sacrifice() bool {
	p.starve()
	return p.trim(0)
}

func (p *spares) starve() {
	if !p.starved.Swap(true) {
		p.config.Logger.Warn("the journal's disk is full: its reserve now serves acknowledgements", "dir", p.config.Dir)
	}
}

// replenish pre-writes a spare if there is none and the disk has room for one.
func (p *spares) replenish(ctx context.Context) error {
	free := p.checkSpace()
	fits := free >= p.config.Reserve+p.config.MaxFileLength
	if !fits && free >= p.config.Reserve {
		p.starved.Store(false) // the reserve is back, and no spare will come to say so
	}
	if !fits || p.count() > 0 {
		return nil
	}
	s := spare{p.newName(), p.config.MaxFileLength}
	file, err := p.dir.Create(s.name)
	if err != nil {
		return err
	}
	if err := errors.Join(prewrite(ctx, file, s.size), file.Close()); err != nil {
		return errors.Join(err, p.dir.Remove(s.name))
	}
	p.add(s)
	return nil
}

// prewrite syncs as it goes, so that the log's own syncs never queue behind much.
func prewrite(ctx context.Context, file disk.File, size int64) error {
	const syncEvery = 2 << 20
	for offset := int64(0); offset < size; {
		n, err := file.WriteAt(zeros[:min(int64(len(zeros)), size-offset)], offset)
		offset += int64(n)
		if err == nil && (offset%syncEvery == 0 || offset == size) {
			err = errors.Join(file.Sync(), ctx.Err())
		}
		if err != nil {
			return err
		}
	}
	return nil
}
