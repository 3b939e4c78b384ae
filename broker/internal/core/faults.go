package core

import (
	"errors"

	"github.com/petrel/petrel/broker/internal/message"
)

// Faults lets a test disturb sends. Its functions run under the Core's lock, and
// must neither block nor call the Core.
type Faults struct {
	// BeforeSend sees each message from a client, again at each retry if it is
	// parked. An error refuses the message, but for ErrHold and ErrLoseConfirmation.
	BeforeSend func(*message.Message) error
	// Published sees each message as it reaches a queue or a topic.
	Published func(*message.Message)
	// AtStep is asked at each Step whether to cut its connection.
	AtStep func(Step) Cut
	// StoreFull makes the store look full.
	StoreFull bool
}

var (
	// ErrHold parks a send, or the commit of its transaction, until SetFaults is called again.
	ErrHold = errors.New("the send is held")
	// ErrLoseConfirmation accepts a send, or commits its transaction, and drops
	// the connection in place of the receipt.
	ErrLoseConfirmation = errors.New("a test lost the confirmation")
)

// SetFaults replaces the faults, and retries parked sends.
func (c *Core) SetFaults(f Faults) {
	c.lock()
	defer c.dispatchAndUnlock()
	c.faults = f
	c.spaceFreed()
}

func (f *Faults) before(m *message.Message) (loseConfirmation bool, err error) {
	if f.BeforeSend == nil {
		return false, nil
	}
	err = f.BeforeSend(m)
	if errors.Is(err, ErrLoseConfirmation) {
		return true, nil
	}
	return false, err
}
