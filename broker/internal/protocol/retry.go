package protocol

import (
	"fmt"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/internal/wire/extension"
)

var retryModes = map[string]core.RetryMode{
	extension.Keep: core.RetryKeep, extension.WithGroup: core.RetryWithGroup, extension.Alone: core.RetryAlone,
}

// Retry checks a client's request for a retry, and puts it in the core's terms.
func Retry(asked extension.Retry) (core.Retry, error) {
	mode, known := retryModes[asked.Mode]
	switch {
	case !known:
		return core.Retry{}, fmt.Errorf("a retry's mode must be keep, group or alone, not %.40q", asked.Mode)
	case asked.Failures < 0 || asked.Delay < 0:
		return core.Retry{}, fmt.Errorf("a retry cannot have %d failures and a delay of %d ms", asked.Failures, asked.Delay)
	}
	return core.Retry{Failures: asked.Failures, Delay: extension.Duration(asked.Delay), Mode: mode}, nil
}

// DeadLetterQueue is the address of the queue that a client names for a dead
// letter, or zero if it names none.
func DeadLetterQueue(name string) address.Address {
	if name == "" {
		return address.Address{}
	}
	return address.Address{Kind: address.KindQueue, Name: name}
}
