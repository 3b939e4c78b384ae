package jms

import "sync"

// notifier runs a program's handlers in order, away from the socket reader.
type notifier struct {
	mu      sync.Mutex
	calls   []func()
	running bool
}

// maxNotices bounds the calls that wait behind a handler that is stuck.
const maxNotices = 10_000

// post reports whether there was room for the call.
func (n *notifier) post(call func()) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.calls) >= maxNotices {
		return false
	}
	n.calls = append(n.calls, call)
	if !n.running {
		n.running = true
		go n.run()
	}
	return true
}

func (n *notifier) run() {
	for {
		n.mu.Lock()
		calls := n.calls
		n.calls, n.running = nil, len(calls) > 0
		n.mu.Unlock()
		if len(calls) == 0 {
			return
		}
		for _, call := range calls {
			call()
		}
	}
}
