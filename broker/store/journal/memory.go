package journal

// What the parts of the index take in memory, with their slots in maps and names of a usual length.
const (
	laneMemory  = 160
	listMemory  = 320
	valueMemory = 104
)

// Memory implements store.MemoryReporter.
func (j *journal) Memory() int64 { return j.indexMemory.Load() + j.bufferMemory.Load() }

// unlockIndex releases mu, after a use of the index that may have changed its size.
func (j *journal) unlockIndex() {
	j.indexMemory.Store(j.index.memory())
	j.mu.Unlock()
}

func (x *index) memory() int64 {
	named := (len(x.lists)+len(x.dropping))*listMemory + (len(x.values)+len(x.changedValues))*valueMemory
	return int64(named + x.cache.held*itemSize + x.recent.memory() + x.frozen.memory())
}

func (y *layer) memory() int {
	if y == nil {
		return 0
	}
	return y.room*itemSize + len(y.lanes)*laneMemory
}
