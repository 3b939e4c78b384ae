package dedup

import (
	"crypto/sha256"
	"fmt"

	"github.com/petrel/petrel/broker/internal/message"
)

// Scope keeps each user's producers apart. A sender chooses its message ids, and
// could otherwise have another's future messages dropped as duplicates. The zero
// Scope is for a broker without users.
type Scope struct {
	prefix string
	// The last connection id is kept with and without the prefix, to spare an allocation.
	plain, scoped string
}

// ScopeOf returns a user's scope.
func ScopeOf(user string) Scope {
	sum := sha256.Sum256([]byte(user))
	prefix := fmt.Sprintf("%x/", sum[:16])
	return Scope{prefix: prefix, scoped: prefix}
}

// Of returns the id under which the user's message is remembered.
func (s *Scope) Of(id message.ID) message.ID {
	if s.plain != id.Producer.Connection {
		s.plain, s.scoped = id.Producer.Connection, s.prefix+id.Producer.Connection
	}
	id.Producer.Connection = s.scoped
	return id
}
