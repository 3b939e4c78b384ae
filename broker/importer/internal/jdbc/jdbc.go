// Package jdbc reads the rows of ActiveMQ's JDBC store, and never changes them.
package jdbc

import (
	"context"
	"database/sql"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/petrel/petrel/broker/importer/internal/source"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// placeholderPriority marks a row of ACTIVEMQ_ACKS that only says that a destination exists.
const placeholderPriority = 11

// position is how far a subscription has come in one topic, or in one priority of it.
type position struct {
	acked int64
	// A prepared transaction, if there is one, has acknowledged the messages after those, up to preparedTo.
	prepared   wire.TransactionID
	preparedTo int64
}

type subscriber struct{ clientID, name string }

type reader struct {
	tx       *sql.Tx
	contents source.Contents
	decoder  source.Decoder
	prepared map[wire.TransactionID]bool
	// positions is by topic, subscriber and priority. A topic that ignores priority has only 0.
	positions   map[wire.Destination]map[subscriber]map[int64]position
	prioritized map[wire.Destination]bool
}

// Read reads the tables as a transaction sees them. That must stay open until the messages have been visited.
func Read(ctx context.Context, tx *sql.Tx) (*source.Contents, error) {
	r := &reader{
		tx: tx, prepared: map[wire.TransactionID]bool{},
		positions: map[wire.Destination]map[subscriber]map[int64]position{}, prioritized: map[wire.Destination]bool{},
	}
	for _, step := range []func(context.Context) error{r.readDestinations, r.readSubscriptions, r.readTransactions} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	r.contents.Prepared = slices.Collect(maps.Keys(r.prepared))
	r.contents.Messages = func(visit func(*source.Message) error) error { return r.visitMessages(ctx, visit) }
	return &r.contents, nil
}

// each scans every row of a query into the same columns, and then calls visit.
func (r *reader) each(ctx context.Context, query string, visit func() error, columns ...any) error {
	rows, err := r.tx.QueryContext(ctx, query)
	if err != nil {
		return fmt.Errorf("read ActiveMQ's tables: %w", err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(columns...); err != nil {
			return err
		}
		if err := visit(); err != nil {
			return err
		}
	}
	return rows.Err()
}

func parseDestination(qualified string) wire.Destination {
	if name, isQueue := strings.CutPrefix(qualified, "queue://"); isQueue {
		return wire.Destination{Kind: wire.CodeQueue, Name: name}
	}
	if name, isTopic := strings.CutPrefix(qualified, "topic://"); isTopic {
		return wire.Destination{Kind: wire.CodeTopic, Name: name}
	}
	return wire.Destination{}
}

func (r *reader) readDestinations(ctx context.Context) error {
	var container string
	var priority int64
	// GROUP BY would take names that differ only in case for one.
	return r.each(ctx, "SELECT CONTAINER, COALESCE(PRIORITY, 0) FROM ACTIVEMQ_MSGS", func() error {
		d := parseDestination(container)
		prioritized, known := r.prioritized[d]
		if !known && d.Kind == wire.CodeQueue {
			r.contents.Queues = append(r.contents.Queues, d.Name)
		}
		r.contents.Count++
		r.prioritized[d] = prioritized || priority > 0 // a destination that ignores priority stores 0
		return nil
	}, &container, &priority)
}

func (r *reader) readSubscriptions(ctx context.Context) error {
	var container, subscribed, selector, xid string
	var who subscriber
	var acked, priority int64
	const query = "SELECT CONTAINER, COALESCE(SUB_DEST, CONTAINER), CLIENT_ID, SUB_NAME, COALESCE(SELECTOR, ''), COALESCE(LAST_ACKED_ID, 0), PRIORITY, COALESCE(XID, '') FROM ACTIVEMQ_ACKS"
	return r.each(ctx, query, func() (err error) {
		d := parseDestination(container)
		if d.Kind == wire.CodeQueue {
			r.contents.Queues = append(r.contents.Queues, d.Name)
		}
		if d.Kind != wire.CodeTopic || priority == placeholderPriority {
			return nil
		}
		at := position{acked: acked}
		if xid != "" {
			var mark xidMark
			mark, err = parseXID(xid)
			if err != nil {
				return fmt.Errorf("ACTIVEMQ_ACKS, subscription %q of client %q: %w", who.name, who.clientID, err)
			}
			at.prepared, at.preparedTo, r.prepared[mark.id] = mark.id, mark.upTo, true
		}
		if r.positions[d] == nil {
			r.positions[d] = map[subscriber]map[int64]position{}
		}
		if r.positions[d][who] == nil {
			r.positions[d][who] = map[int64]position{}
			r.contents.Subscriptions = append(r.contents.Subscriptions, &wire.SubscriptionInfo{
				ClientID: who.clientID, SubscriptionName: who.name, Selector: selector, Destination: d, SubscribedDestination: parseDestination(subscribed),
			})
		}
		r.positions[d][who][priority] = at
		return nil
	}, &container, &subscribed, &who.clientID, &who.name, &selector, &acked, &priority, &xid)
}

func (r *reader) readTransactions(ctx context.Context) error {
	var row int64
	var xid string
	return r.each(ctx, "SELECT ID, XID FROM ACTIVEMQ_MSGS WHERE XID IS NOT NULL", func() error {
		mark, err := parseXID(xid)
		if err != nil {
			return damaged(row, err)
		}
		r.prepared[mark.id] = true
		return nil
	}, &row, &xid)
}

func damaged(row int64, err error) error {
	return fmt.Errorf("ACTIVEMQ_MSGS is damaged in the row with ID %d: %w", row, err)
}

// visitMessages reads a page at a time, since a server gives up on a result that is taken slowly.
func (r *reader) visitMessages(ctx context.Context, visit func(*source.Message) error) error {
	const query = "SELECT ID, CONTAINER, COALESCE(PRIORITY, 0), COALESCE(XID, ''), MSG FROM ACTIVEMQ_MSGS WHERE ID > %d ORDER BY ID LIMIT 1000"
	var container, xid string
	var priority int64
	var frame sql.RawBytes
	for row := int64(math.MinInt64 + 1); ; {
		after := row
		err := r.each(ctx, fmt.Sprintf(query, after), func() error {
			m, err := r.message(row, parseDestination(container), priority, xid, frame)
			if err != nil {
				return damaged(row, err)
			}
			return visit(m)
		}, &row, &container, &priority, &xid, &frame)
		if err != nil || row == after {
			return err
		}
	}
}

func (r *reader) message(row int64, in wire.Destination, priority int64, xid string, frame []byte) (*source.Message, error) {
	decoded, err := source.Decode[*wire.Message](&r.decoder, frame)
	if err != nil {
		return nil, err
	}
	if in.Kind == 0 {
		return nil, errors.New("its CONTAINER is neither a queue nor a topic")
	}
	m := &source.Message{Message: decoded, In: in, Prioritized: r.prioritized[in]}
	var mark xidMark
	if xid != "" {
		mark, _ = parseXID(xid) // readTransactions has checked it
	}
	switch {
	case mark.isSend:
		m.SentIn = mark.id
	case in.Kind == wire.CodeQueue:
		m.Holders = []source.Holder{{AckedIn: mark.id}}
	default:
		for who, byPriority := range r.positions[in] {
			at, known := byPriority[priority]
			if !known { // the topic was given priorities after the subscription was made
				at = byPriority[0]
			}
			if row <= at.acked {
				continue
			}
			holder := source.Holder{ClientID: who.clientID, Name: who.name}
			if row <= at.preparedTo {
				holder.AckedIn = at.prepared
			}
			m.Holders = append(m.Holders, holder)
		}
	}
	return m, nil
}

// xidMark is the column XID: a prepared transaction, and what it does to the row.
type xidMark struct {
	id     wire.TransactionID
	isSend bool
	// upTo is the last message that it acknowledges for a subscription.
	upTo int64
}

// parseXID reads, from base 64: a sign, upTo, a priority, the format, the global id with its length, and the branch.
func parseXID(text string) (mark xidMark, err error) {
	const head = 16
	b, err := base64.StdEncoding.DecodeString(text)
	if err != nil || len(b) < head || int(binary.BigEndian.Uint16(b[14:])) > len(b)-head {
		return mark, fmt.Errorf("its XID %.80q is not one of ActiveMQ's; tables that Petrel wrote are read by `petrel export`", text)
	}
	branch := head + int(binary.BigEndian.Uint16(b[14:]))
	id := wire.TransactionID{
		Kind: wire.CodeXATransactionID, FormatID: int32(binary.BigEndian.Uint32(b[10:])),
		GlobalTransactionID: string(b[head:branch]), BranchQualifier: string(b[branch:]),
	}
	return xidMark{id, b[0] == '+', int64(binary.BigEndian.Uint64(b[1:]))}, nil
}
