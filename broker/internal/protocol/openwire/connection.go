package openwire

import (
	"errors"
	"fmt"
	"time"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

const (
	// maxLoginFrame limits the frames of a client that has not logged in.
	maxLoginFrame = 256 << 10
	// refusalGrace is how long a refused client keeps its socket, as on ActiveMQ.
	// Without it Java may report the broken socket in place of the reason.
	refusalGrace = 2 * time.Second
)

var errNetwork = errors.New("a broker that opens a network link must say so before it logs in")

// connection is the reader's state. The writer shares none of it.
type connection struct {
	socket   *protocol.Conn
	core     *core.Conn
	frames   *wire.Reader
	format   wire.Format
	version  int
	extended bool

	// id is empty unless the client is logged in.
	id wire.ConnectionID
	// reconnected says that the client is replaying its state after a break.
	reconnected bool
	// refusal is why the login failed. A socket gets one attempt.
	refusal error

	sessions map[int64]*session
	local    map[int64]*core.Tx
	// replayed holds the prepared transactions that a failover client is sending again.
	replayed map[core.XID]struct{}
	packer   packer
	sends    protocol.Sends
	// places says that a producer has had a placement.
	places bool
}

func (c *connection) serve() error {
	defer c.sends.Submit(c.core)
	c.frames.SetLimit(min(maxLoginFrame, c.socket.MaxFrameSize()))
	for c.refusal == nil {
		cmd, err := c.frames.Next()
		if err != nil {
			return err
		}
		switch cmd := cmd.(type) {
		case *wire.ShutdownInfo:
			c.core.Close(core.SeenAll)
			c.answer(cmd, nil)
			return nil
		case *wire.BrokerInfo:
			return c.becomeLink(cmd)
		case *wire.KeepAliveInfo:
			if cmd.ResponseRequired {
				c.post(&wire.KeepAliveInfo{})
			}
		default:
			c.handle(cmd)
		}
	}
	return c.lingerAfterRefusal()
}

func (c *connection) lingerAfterRefusal() error {
	timer := time.AfterFunc(refusalGrace, func() { c.socket.Close(c.refusal) })
	defer timer.Stop()
	for {
		cmd, err := c.frames.Next()
		if err != nil || cmd.Code() == wire.CodeShutdownInfo {
			return c.refusal
		}
		if cmd.Head().ResponseRequired {
			c.answer(cmd, c.refusal)
		}
	}
}

// handle carries out a command and sees to its one answer.
func (c *connection) handle(cmd wire.Command) {
	switch cmd := cmd.(type) {
	case *wire.Message:
		c.send(cmd)
		if !c.frames.HasMessage() {
			c.sends.Submit(c.core)
		}
	case *wire.MessageAck:
		if c.extended && cmd.AckType == wire.AckRetry {
			c.retry(cmd)
		} else {
			c.answer(cmd, c.apply(cmd))
		}
	case *wire.TransactionInfo:
		c.transact(cmd)
	case *wire.ConnectionInfo:
		c.answer(cmd, c.login(cmd))
	case *wire.ControlCommand:
		c.answer(cmd, c.control(cmd.Command))
	case *wire.ConnectionControl, *wire.FlushCommand, *wire.WireFormatInfo, *wire.ConnectionError:
		c.answer(cmd, nil)
	case *wire.Response: // Java's failover sends these when it replays a prepared transaction
	default:
		c.answer(cmd, c.apply(cmd))
	}
}

func (c *connection) apply(cmd wire.Command) error {
	if c.id == "" {
		return errNoLogin
	}
	switch cmd := cmd.(type) {
	case *wire.MessageAck:
		if c.extended && cmd.AckType == wire.AckReplay {
			return c.replay(cmd)
		}
		return c.acknowledge(cmd)
	case *wire.MessagePull:
		c.pull(cmd)
		return nil
	case *wire.ConsumerControl:
		c.setPrefetch(cmd)
		return nil
	case *wire.SessionInfo:
		return c.addSession(cmd.SessionID)
	case *wire.ProducerInfo:
		return c.addProducer(cmd)
	case *wire.ConsumerInfo:
		return c.addConsumer(cmd)
	case *wire.RemoveInfo:
		return c.remove(cmd)
	case *wire.RemoveSubscriptionInfo:
		return c.core.Unsubscribe(cmd.SubscriptionName)
	case *wire.BrokerSubscriptionInfo:
		if c.extended {
			return c.listDurables()
		}
	case *wire.DestinationInfo:
		switch cmd.OperationType {
		case wire.DestinationAdd:
			return c.core.CreateDestination(toAddress(cmd.Destination))
		case wire.DestinationRemove:
			return c.core.RemoveDestination(toAddress(cmd.Destination))
		}
		return fmt.Errorf("%w: %d is not an operation on a destination", errState, cmd.OperationType)
	}
	return fmt.Errorf("%w: a broker does not take commands of %v", errState, cmd.Code())
}

func (c *connection) login(info *wire.ConnectionInfo) error {
	switch {
	case info.ConnectionID == "":
		return fmt.Errorf("%w: the ConnectionInfo has no connection id", errState)
	case info.ConnectionID == c.id:
		return nil
	case c.id != "":
		return fmt.Errorf("%w: this socket already carries connection %s", errState, c.id)
	}
	login := c.socket.Login(info.UserName, info.Password)
	login.ID, login.ClientID = string(info.ConnectionID), info.ClientID
	login.RetriesByCount = !c.extended
	login.MayResend = info.FaultTolerant || info.FailoverReconnect
	c.refusal = c.core.Login(login)
	if c.refusal != nil {
		return c.refusal
	}
	c.id, c.reconnected = info.ConnectionID, info.FailoverReconnect
	c.sessions = map[int64]*session{advisorySession: {}}
	c.frames.SetLimit(c.socket.MaxFrameSize())
	return nil
}

// logout leaves the socket open, since a Java pool may log in on it again.
func (c *connection) logout(lastSeen uint64) {
	c.core.Close(lastSeen)
	c.id, c.sessions, c.local, c.replayed = "", nil, nil, nil
}

// answer reports a failure at once, and a success when it is durable and if the
// client asked.
func (c *connection) answer(cmd wire.Command, err error) {
	c.sends.Submit(c.core)
	if err != nil {
		c.post(requestOf(cmd).failure(err))
	} else if cmd.Head().ResponseRequired {
		c.core.Confirm(requestOf(cmd).token())
	}
}

func (c *connection) post(cmd wire.Command) { c.core.Post(core.Token{Ref: cmd}) }
