package kahadb

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// The kinds of command that matter here. A record is a kind, and then a
// Protocol Buffers message with its length before it.
const (
	addMessage        = 1
	removeMessage     = 2
	prepare           = 3
	commit            = 4
	rollback          = 5
	removeDestination = 6
	subscribe         = 7
	updateMessage     = 10
	addJob            = 11
	rescheduleJob     = 12
	removeJob         = 13
	removeJobs        = 14
	destroyScheduler  = 15
	rewrittenFile     = 16
)

// The numbers of their fields.
const (
	// Of addMessage and removeMessage; prepare, commit and rollback have only the first.
	messageTransaction, messageDestination, messageID, messageFrame = 1, 2, 3, 4
	addPrioritized, removeSubscriber                                = 6, 5
	updateAdd                                                       = 1
	// Of subscribe; removeDestination has only the first.
	subjectDestination, subscriberKey, subscriberRetroactive, subscriberInfo = 1, 2, 3, 4
	// Of the commands on jobs.
	jobScheduler, jobID                     = 1, 2
	addCron, addRepeat, addPayload, addNext = 4, 7, 8, 9
	rescheduleFrom, rescheduleTo            = 3, 4
	removeJobAt, removeFrom, removeUpTo     = 3, 2, 3
	rewrittenSource                         = 1
)

// fields is a Protocol Buffers message. Its fields are kept by wire type as well as by
// number, since ActiveMQ gives both parts of a local transaction's id the number 1.
type fields struct {
	bytes   [10][]byte
	numbers [10]int64
}

type command struct {
	kind byte
	fields
}

func parseFields(b []byte) (f fields, err error) {
	for len(b) > 0 {
		number, kind, tagSize := protowire.ConsumeTag(b)
		if tagSize < 0 {
			return f, fmt.Errorf("a command does not decode: %w", protowire.ParseError(tagSize))
		}
		b = b[tagSize:]
		var size int
		switch known := int(number) < len(f.bytes); {
		case known && kind == protowire.BytesType:
			f.bytes[number], size = protowire.ConsumeBytes(b)
		case known && kind == protowire.VarintType:
			var value uint64
			value, size = protowire.ConsumeVarint(b)
			f.numbers[number] = int64(value)
		default:
			size = protowire.ConsumeFieldValue(number, kind, b)
		}
		if size < 0 {
			return f, fmt.Errorf("a command does not decode: %w", protowire.ParseError(size))
		}
		b = b[size:]
	}
	return f, nil
}

func parseCommand(record []byte) (c command, err error) {
	if len(record) == 0 {
		return c, errors.New("a record is empty")
	}
	if record[0] > rewrittenFile {
		return c, fmt.Errorf("a command is of kind %d, which this Petrel does not know", record[0])
	}
	body, size := protowire.ConsumeBytes(record[1:])
	if size < 0 {
		return c, errors.New("a command is longer than its record")
	}
	c.kind = record[0]
	c.fields, err = parseFields(body)
	if err == nil && c.kind == updateMessage {
		c.fields, err = parseFields(c.bytes[updateAdd])
	}
	return c, err
}

var destinationKinds = [...]wire.Code{wire.CodeQueue, wire.CodeTopic, wire.CodeTempQueue, wire.CodeTempTopic}

func destinationOf(kind int64, name string) (wire.Destination, error) {
	if kind < 0 || kind >= int64(len(destinationKinds)) || name == "" {
		return wire.Destination{}, fmt.Errorf("%.80q of kind %d is not a destination", name, kind)
	}
	return wire.Destination{Kind: destinationKinds[kind], Name: name}, nil
}

func parseDestination(b []byte) (wire.Destination, error) {
	const kind, name = 1, 2
	f, err := parseFields(b)
	if err != nil {
		return wire.Destination{}, err
	}
	return destinationOf(f.numbers[kind], string(f.bytes[name]))
}

// transaction returns the zero id for a command outside a transaction.
func (c *command) transaction() (id wire.TransactionID, err error) {
	const local, xa, format, branch, global = 1, 2, 1, 2, 3
	if c.bytes[messageTransaction] == nil {
		return id, nil
	}
	info, err := parseFields(c.bytes[messageTransaction])
	if err != nil {
		return id, err
	}
	if info.bytes[local] != nil {
		f, err := parseFields(info.bytes[local])
		return wire.LocalTransaction(wire.ConnectionID(f.bytes[1]), f.numbers[1]), err
	}
	f, err := parseFields(info.bytes[xa])
	return wire.TransactionID{
		Kind: wire.CodeXATransactionID, FormatID: int32(f.numbers[format]),
		GlobalTransactionID: string(f.bytes[global]), BranchQualifier: string(f.bytes[branch]),
	}, err
}
