package cost

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/internal/tests/liveheap"
)

func TestWaitingRetriesCostTheListenerNoMemory(t *testing.T) {
	retries := 10_000
	if peer.Long() {
		retries = 100_000
	}
	p := newProgram(t, peer.Petrel(t).URL("tcp"))
	defer p.Factory().Close()
	var left sync.WaitGroup
	defer p.listen(work, container.Handle(func(context.Context, string) error {
		left.Done()
		return container.RetryAfter(time.Hour, errors.New("not yet"))
	}), container.Concurrency("20"), container.Breaker(container.BreakerPolicy{}))()
	heapAfter := func(more int) int64 {
		left.Add(more)
		p.fill(work, more)
		left.Wait()
		return liveheap.Bytes()
	}
	// The first of them grow the connections' buffers.
	before := heapAfter(retries / 2)
	growth := heapAfter(retries) - before
	t.Logf("%d more retries grew the heap by %d KiB", retries, growth>>10)
	assert.Less(t, growth, int64(3<<20), "their bodies alone are %d KiB", retries*bodySize>>10)
}
