package core

import (
	"strings"

	"github.com/petrel/petrel/broker/policy"
)

// isCommand reports whether the connection is that of an operator's command.
func (conn *Conn) isCommand() bool {
	return strings.HasPrefix(conn.login.ClientID, policy.CommandClientPrefix)
}

// logRemoval records that messages were deleted, or a place that held them. Conn is nil for the Core's own admin methods.
func (c *Core) logRemoval(conn *Conn, event, what string, messages int64) {
	if conn == nil {
		c.log.Info(event, "on", what, "messages", messages)
		return
	}
	c.log.Info(event, "on", what, "messages", messages, "user", conn.User(), "from", conn.login.RemoteAddress, "protocol", conn.login.Protocol)
}

// logRemoval is for a destination that is about to be removed on request.
func (d *destination) logRemoval(by *Conn) {
	if d.owner == nil && !d.removed {
		d.core.logRemoval(by, "destination removed", d.address.String(), d.loss().Messages)
	}
}

// logPurge is for a closing consumer. A purge through a messaging port consumes its messages.
func (consumer *Consumer) logPurge() {
	conn := consumer.conn
	if consumer.settled > 0 && consumer.own == nil && consumer.subscription == nil && strings.HasPrefix(conn.login.ClientID, policy.PurgeClientPrefix) {
		conn.core.logRemoval(conn, "messages deleted", consumer.options.Destination.String(), int64(consumer.settled))
	}
}

func (s *Selection) subject() string {
	if s.Subscription != "" {
		return durableKey{s.ClientID, s.Subscription}.String()
	}
	return s.Queue.String()
}

func (k durableKey) String() string { return k.clientID + ":" + k.name }
