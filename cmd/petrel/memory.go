package main

import (
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"

	"github.com/petrel/petrel/broker/policy"
)

const (
	// baseMemory is what the process may take beside one and a half times the
	// broker's memory limit.
	baseMemory = 64 << 20
	// mappedMemory is the part of it for the program's code and for the index pages that a
	// checkpoint maps. Go's soft limit counts neither, and the system can drop both.
	mappedMemory = 56 << 20
	// leastMemoryLimit is the lowest limit that is chosen for a small container.
	leastMemoryLimit = 16 << 20
	// unlimited stands for no limit, with room to add to it.
	unlimited = 1 << 60
)

// allowance is the bytes of memory that the process may take.
type allowance int64

// findAllowance returns the lowest of the cgroup's limit and the process's own.
func findAllowance() allowance {
	least := roomUnderRlimits()
	// It fails where there is no cgroup or no limit.
	if limit, err := memlimit.FromCgroup(); err == nil {
		least = min(least, limit)
	}
	return allowance(least)
}

// largestLimit is the highest memory limit of a broker that still fits.
func (a allowance) largestLimit() int64 {
	return max((int64(a)-baseMemory)/3*2, leastMemoryLimit)
}

// heap is what percentOfJvmHeap is a part of, or 0 if nothing limits the process.
func (a allowance) heap() int64 {
	if a == unlimited {
		return 0
	}
	return a.largestLimit()
}

// brokerLimit returns the broker's memory limit. The default leaves a quarter of
// the largest for connections, which the limit does not count.
func (a allowance) brokerLimit(configured int64, log *slog.Logger) int64 {
	largest := a.largestLimit()
	switch {
	case configured == 0:
		return min(policy.Limits{}.WithDefaults().Memory, max(largest/4*3, leastMemoryLimit))
	case configured > largest && a != unlimited:
		log.Warn("memoryUsage does not fit in the memory that this process may take, and is lowered",
			"allowed", humanize.IBytes(uint64(a)), "memoryLimit", humanize.IBytes(uint64(largest)))
		return largest
	}
	return configured
}

// softLimit returns Go's soft limit for a broker's limit. It rises with the bytes in
// use, as far as the allowance goes: many connections can hold more than the
// broker's limit, and the collector would then run without pause.
func (a allowance) softLimit(brokerLimit, inUse int64) int64 {
	// A heap that is over half full needs the room more than mapped pages do.
	usual := brokerLimit/2*3 + baseMemory
	wanted := max(usual-mappedMemory, min(2*inUse, usual-baseMemory/2), inUse/4*5)
	return min(wanted, max(int64(a)-baseMemory/2, baseMemory/2))
}

// softLimiter keeps Go's soft limit in step with the broker's, unless GOMEMLIMIT sets it.
type softLimiter struct {
	allowance   allowance
	brokerLimit int64
	// ballast is never written to, so it takes no memory, but the collector counts it as live.
	ballast []byte
	// explicit says that GOMEMLIMIT is set, and original is the soft limit at the start.
	explicit bool
	original int64
}

// heapFloor is how much garbage may gather before a collection, beyond what GOGC
// allows. A broker that keeps up holds so little that it would otherwise collect
// hundreds of times a second.
const heapFloor = 24 << 20

func newSoftLimiter(a allowance, brokerLimit int64) *softLimiter {
	l := &softLimiter{allowance: a, brokerLimit: brokerLimit, explicit: os.Getenv("GOMEMLIMIT") != "", original: debug.SetMemoryLimit(-1)}
	l.ballast = make([]byte, min(heapFloor, l.original/8, int64(a)/8))
	l.adjust(0)
	return l
}

// adjust takes the bytes in use, with the ballast.
func (l *softLimiter) adjust(inUse int64) {
	if ballast := int64(len(l.ballast)); !l.explicit {
		debug.SetMemoryLimit(l.allowance.softLimit(l.brokerLimit, inUse-ballast) + ballast)
	}
}

func (l *softLimiter) restore() { debug.SetMemoryLimit(l.original) }
