// Package core is the broker's messaging logic: queues, topics, subscriptions,
// consumers, transactions and dead letters. It knows no protocol and no store engine.
//
// # The way of a message
//
// A protocol adapter opens a [Conn] for each client. Its reader calls the Conn's
// methods, and its writer drains the Conn's outbox with [Conn.Take].
//
//  1. [Conn.Send] checks the message without the lock (admit.go). With the lock, it
//     waits for the connection's turn, finds the destinations (package route) and
//     checks that there is room. A send without room is parked.
//  2. Each queue or subscription accepts the message under one seq (backlog.go), which
//     stages it in the batch that is being gathered (package commit).
//  3. When the store has synced that batch, the message arrives. It gets an entry in the
//     ready line if the cache has room for it (cache.go), and is otherwise on disk only.
//  4. Whoever releases the lock calls dispatch (dispatch.go). That gives ready entries
//     to the readers that have a turn, and asks for a page if they need one (paging.go).
//     The deliveries and then the sender's receipt go into the outboxes.
//  5. [Consumer.Settle] ends a delivery. An acknowledgement stages the message's
//     removal, and a rejection moves it to a dead-letter queue in the same batch
//     (deadletter.go). After [Consumer.Retry] it waits in its queue (retry.go).
//
// # The lock
//
// All state is under one lock, so a transaction, a fan-out or a move to a dead-letter
// queue is one step and one atomic batch. Every exported method may be called from
// any goroutine. Unexported ones expect the lock unless they say otherwise, and one
// that releases it for a while has "unlock" in its name. After recovery the lock is
// not held across a read or write of a store or socket, or a password check.
//
// # Invariants
//
// The model test checks these after every step. Code that finds one broken panics,
// and a panic under the lock ends the term before anything more reaches a store.
//
//   - Every byte is charged to the ledger (package memory), and the cache is within its limit.
//     The stores' own memory and spare buffers are only reported (usage.go).
//   - An entry is in exactly one state: in a line, waiting for a retry, or in flight.
//   - Each message of a lane up to loadedTo has an entry, unless it has expired and is
//     left to the sweep. The lane's onDisk counts those above it that have none.
//   - An entry without its message has that message in a store.
//   - No consumer with credit waits while there is a message that it may have, and
//     none is given a message before an earlier one that it may have.
//   - No stored message is delivered before a durable mark covers it, unless the disk is full.
//
// Three more rules are held by tests that count. No hold of the lock and no batch
// grows with a backlog or a fan-out, except one atomic step. Nothing is found by
// scanning. A fault stays as small as its cause.
//
// # Terms
//
//   - A term is the time for which one Core has the store to itself.
//   - A seq is a message's number in the whole broker. It orders a backlog.
//   - A backlog is the messages of one queue or subscription, and a lane is one
//     priority band of it. The store calls these a list and a band.
//   - An entry is one message's place in one backlog, in memory. It is loaded while it
//     has the message too. To forget an entry is to leave its message on disk only.
//   - A reader is one consumer's place in one backlog.
//   - To stage is to add to the next batch. To park is to keep a request until there is room.
//   - To spill is to write a non-persistent message to the temporary store.
//   - A page is up to 1,024 messages or 1 MiB, read at once. A sweep removes expired messages.
//   - A mark says which stored messages may have been delivered (marks.go).
//   - A suspect is a message that is delivered by itself because consumers that
//     held it have crashed (crashes.go).
package core
