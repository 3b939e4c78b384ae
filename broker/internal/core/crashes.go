package core

import (
	"fmt"
	"hash/maphash"
	"time"
)

// Crashes count only where a policy sets MaxCrashes. A crash takes all of a
// consumer's prefetch with it, and most of that is innocent. So after half the
// allowed crashes a message is a suspect and is delivered by itself, and only the
// crashes that follow count against it.

// isolationLimit is how long a consumer may sit on a suspect before it is
// taken for one that acknowledges in batches.
const isolationLimit = 10 * time.Second

// crashRecord is the lost connections that a message has been part of.
type crashRecord struct {
	// crashes counts them all, and strikes those in which it was alone.
	crashes, strikes int32
	// lostBy is a hash of the id of the last one.
	lostBy uint64
	// alone says that it was last delivered by itself, as a suspect.
	alone bool
}

func (r *crashRecord) crashCause() string {
	return fmt.Sprintf("%d consumers lost their connection while they held this message", r.crashes)
}

func (b *backlog) crashesOfASuspect() int { return max(b.policy.DeadLetter.MaxCrashes/2, 1) }

func (b *backlog) isSuspect(e *entry) bool {
	return e.trouble != nil && int(e.trouble.crashes) >= b.crashesOfASuspect()
}

// mustWaitFor reports whether e must wait until the consumer holds nothing,
// because it is a suspect or would follow one.
func (consumer *Consumer) mustWaitFor(e *entry) bool {
	if consumer.unacked.len == 0 || consumer.batches {
		return false
	}
	if first := consumer.unacked.first().trouble; (first == nil || !first.alone) && !e.lane.backlog.isSuspect(e) {
		return false
	}
	if c := consumer.conn.core; !consumer.isolation.isSet() {
		c.setAlarm(&consumer.isolation, c.now()+isolationLimit.Milliseconds(), func() {
			consumer.batches = true
			consumer.touch()
		})
	}
	return true
}

// countCrash counts a lost connection against an entry, and reports whether that makes it a dead letter.
func (e *entry) countCrash(connection string) bool {
	b := e.lane.backlog
	limit := b.policy.DeadLetter.MaxCrashes
	if limit <= 0 {
		return false
	}
	// A client that came back under the same id had not crashed: its network had.
	t, lostBy := e.troubled(), maphash.String(idSeed, connection)
	if t.crashes > 0 && t.lostBy == lostBy {
		return false
	}
	t.lostBy = lostBy
	t.crashes++
	if !t.alone {
		return false
	}
	t.strikes++
	return int(t.strikes) >= limit-b.crashesOfASuspect() && e.tx == nil
}
