package migrate

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/internal/uri"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

const (
	// ownClientID is the same for every run, so a broker admits one at a time, and
	// admits the next only when it has finished with one that was killed.
	ownClientID  = "petrel-migrate"
	linkPrefix   = "ID:petrel-migrate-"
	clientIDWait = 15 * time.Second
	greetingWait = 30 * time.Second
	session      = 1
)

// link is an OpenWire connection. A JMS client stamps what it sends with a new
// id and time; a link passes a message on as it came. One goroutine uses it.
type link struct {
	id       wire.ConnectionID
	socket   net.Conn
	writer   *transport.Writer
	encoder  *wire.Encoder
	serial   int64
	life     context.Context
	end      context.CancelCauseFunc
	routines sync.WaitGroup
	// isPetrel says that the broker has the extensions to OpenWire.
	isPetrel bool
	// durables gets the broker's list of subscriptions, if it is asked for one.
	durables chan *wire.BrokerSubscriptionInfo

	mu        sync.Mutex
	commandID int32
	waiting   map[int32]chan wire.Command
	inboxes   map[int64]*inbox
	// brokerName comes before the answer to a login.
	brokerName string
}

// refusal is a broker's answer to one command. The link goes on.
type refusal struct{ *wire.Throwable }

func isRefusal(err error) bool {
	_, ok := errors.AsType[refusal](err)
	return ok
}

func isClientIDInUse(err error) bool {
	refused, ok := errors.AsType[refusal](err)
	return ok && strings.HasSuffix(refused.Class, "InvalidClientIDException")
}

// connect returns a link that lasts until ctx ends. The client id may be empty.
func connect(ctx context.Context, to Broker, clientID string) (*link, error) {
	l, err := dial(ctx, to.URL)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", uri.Redact(to.URL), err)
	}
	err = l.call(&wire.ConnectionInfo{ConnectionID: l.id, ClientID: cmp.Or(clientID, string(l.id)), UserName: to.User, Password: to.Password})
	if err == nil {
		err = l.call(&wire.SessionInfo{SessionID: wire.SessionID{ConnectionID: l.id, Value: session}})
	}
	if err != nil {
		l.hangUp()
		return nil, fmt.Errorf("log in to %s: %w", uri.Redact(to.URL), err)
	}
	return l, nil
}

// connectAlone waits until no other migration is using the broker.
func connectAlone(ctx context.Context, to Broker) (*link, error) {
	for deadline := time.Now().Add(clientIDWait); time.Now().Before(deadline); time.Sleep(quiet) {
		if l, err := connect(ctx, to, ownClientID); !isClientIDInUse(err) {
			return l, err
		}
	}
	return nil, fmt.Errorf("another migration is using %s, or the source and the target are one broker", uri.Redact(to.URL))
}

func dial(ctx context.Context, address string) (*link, error) {
	socket, err := transport.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	l := &link{
		id: wire.ConnectionID(linkPrefix + rand.Text()), socket: socket, durables: make(chan *wire.BrokerSubscriptionInfo, 1),
		waiting: map[int32]chan wire.Command{}, inboxes: map[int64]*inbox{},
	}
	l.life, l.end = context.WithCancelCause(ctx)
	context.AfterFunc(l.life, func() { socket.Close() })
	l.writer = transport.NewWriter(socket, l.end)
	source := &impatient{socket, greetingWait}
	reader, format := wire.NewReader(source), wire.DefaultFormat()
	format.Extended = true
	err = l.writer.AppendNow(func(b []byte) ([]byte, error) { return format.AppendOffer(b), nil })
	if err == nil {
		format, err = reader.Negotiate(format)
	}
	if err != nil {
		l.hangUp()
		return nil, fmt.Errorf("no OpenWire greeting came: %w", err)
	}
	l.encoder, l.isPetrel, source.limit = wire.NewEncoder(format), format.Extended, 2*format.MaxInactivity
	l.routines.Go(func() { l.end(fmt.Errorf("the connection to %s ended: %w", uri.Redact(address), l.read(reader))) })
	if format.MaxInactivity > 0 {
		l.routines.Go(func() { l.keepAlive(format.MaxInactivity / 3) })
	}
	return l, nil
}

// impatient fails a read that takes longer than its limit, unless that is 0.
type impatient struct {
	socket net.Conn
	limit  time.Duration
}

func (r *impatient) Read(p []byte) (int, error) {
	var deadline time.Time
	if r.limit > 0 {
		deadline = time.Now().Add(r.limit)
	}
	if err := r.socket.SetReadDeadline(deadline); err != nil {
		return 0, err
	}
	return r.socket.Read(p)
}

func (l *link) keepAlive(every time.Duration) {
	for {
		select {
		case <-l.life.Done():
			return
		case <-time.After(every):
			// A failed write ends the link.
			_ = l.writer.AppendNow(func(b []byte) ([]byte, error) { return l.encoder.Append(b, &wire.KeepAliveInfo{}) })
		}
	}
}

func (l *link) read(reader *wire.Reader) error {
	for {
		command, err := reader.Next()
		if err != nil {
			return err
		}
		switch c := command.(type) {
		case *wire.Response:
			l.answer(c.CorrelationID, nil)
		case *wire.ExceptionResponse:
			l.answer(c.CorrelationID, c)
		case *wire.DataArrayResponse:
			l.answer(c.CorrelationID, c)
		case *wire.BrokerInfo:
			l.mu.Lock()
			l.brokerName = c.BrokerName
			l.mu.Unlock()
		case *wire.MessageDispatch:
			l.deliver(c)
		case *wire.BrokerSubscriptionInfo:
			select {
			case l.durables <- c:
			default:
			}
		case *wire.ConnectionError:
			return fmt.Errorf("the broker reported: %w", c.Exception)
		}
	}
}

func (l *link) name() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.brokerName
}

func (l *link) answer(id int32, with wire.Command) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if waiter := l.waiting[id]; waiter != nil {
		delete(l.waiting, id)
		waiter <- with
	}
}

// goesOneWay is true of an acknowledgement in a transaction of ActiveMQ's. Asked for an answer, ActiveMQ syncs
// its journal for each message. If a one-way acknowledgement fails, it fails the commit, as it does for its own client.
func (l *link) goesOneWay(command wire.Command) bool {
	ack, isAck := command.(*wire.MessageAck)
	return isAck && ack.TransactionID.Kind != 0 && !l.isPetrel
}

// post sends a command, and returns where its answer will come.
func (l *link) post(command wire.Command) (<-chan wire.Command, error) {
	answer := make(chan wire.Command, 1)
	l.mu.Lock()
	l.commandID++
	*command.Head() = wire.Header{CommandID: l.commandID, ResponseRequired: !l.goesOneWay(command)}
	if command.Head().ResponseRequired {
		l.waiting[l.commandID] = answer
	} else {
		close(answer)
	}
	l.mu.Unlock()
	err := l.writer.Append(l.life, func(b []byte) ([]byte, error) { return l.encoder.Append(b, command) })
	switch {
	case l.life.Err() != nil:
		err = context.Cause(l.life)
	case errors.Is(err, wire.ErrFrameTooLarge), errors.Is(err, wire.ErrUnencodable):
		err = refusal{&wire.Throwable{Class: "the message cannot be sent", Message: err.Error()}}
	}
	return answer, err
}

func (l *link) await(answer <-chan wire.Command) (wire.Command, error) {
	select {
	case got := <-answer:
		if failed, ok := got.(*wire.ExceptionResponse); ok {
			return nil, refusal{failed.Exception}
		}
		return got, nil
	case <-l.life.Done():
		return nil, context.Cause(l.life)
	}
}

// call sends the commands together, and waits until all have succeeded.
func (l *link) call(commands ...wire.Command) (err error) {
	answers := make([]<-chan wire.Command, len(commands))
	for i, command := range commands {
		answers[i], err = l.post(command)
		if err != nil {
			return err
		}
	}
	for _, answer := range answers {
		if _, err := l.await(answer); err != nil {
			return err
		}
	}
	return nil
}

func (l *link) newProducerID() wire.ProducerID {
	return wire.ProducerID{ConnectionID: l.id, SessionID: session, Value: l.next()}
}

func (l *link) next() int64 {
	l.serial++
	return l.serial
}

// transact commits only once every command has been accepted: ActiveMQ would
// commit the rest of a transaction of which it had refused a part.
func (l *link) transact(commands func(wire.TransactionID) []wire.Command) error {
	tx := wire.LocalTransaction(l.id, l.next())
	step := func(op wire.TransactionOp) wire.Command {
		return &wire.TransactionInfo{ConnectionID: l.id, TransactionID: tx, Type: op}
	}
	if err := l.call(append([]wire.Command{step(wire.TxBegin)}, commands(tx)...)...); err != nil {
		_ = l.call(step(wire.TxRollback)) // the end of the link rolls it back too
		return err
	}
	return l.call(step(wire.TxCommitOnePhase))
}

func (l *link) close() {
	timeout := time.AfterFunc(greetingWait, func() { l.end(context.DeadlineExceeded) })
	defer timeout.Stop()
	// Hanging up has the same effect, but for a warning in the broker's log.
	if l.call(&wire.RemoveInfo{ObjectID: l.id, LastDeliveredSequenceID: wire.NothingDelivered}) == nil {
		_ = l.writer.AppendNow(func(b []byte) ([]byte, error) { return l.encoder.Append(b, &wire.ShutdownInfo{}) })
		_ = l.writer.Flush(l.life)
	}
	l.hangUp()
}

func (l *link) hangUp() {
	l.end(net.ErrClosed)
	l.writer.Close()
	l.routines.Wait()
}
