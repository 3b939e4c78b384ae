package openwire

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/petrel/petrel/broker/internal/core"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// A request is what it takes to answer a command: its id in the low half, and
// flags. It is the number in a core.Token, so a send allocates nothing for it.
type request uint64

const (
	wantsResponse request = 1 << (32 + iota)
	// ofXA marks a step of an XA transaction, whose failures need XA codes.
	ofXA
)

func requestOf(cmd wire.Command) request {
	head := cmd.Head()
	if !head.ResponseRequired {
		return 0
	}
	r := wantsResponse | request(uint32(head.CommandID))
	if step, ok := cmd.(*wire.TransactionInfo); ok && step.TransactionID.Kind == wire.CodeXATransactionID {
		r |= ofXA
	}
	return r
}

func (r request) token() core.Token { return core.Token{N: uint64(r)} }

func (r request) commandID() int32 { return int32(r) }

// failure is the frame that tells the client of err.
func (r request) failure(err error) wire.Command {
	if r&wantsResponse == 0 {
		return &wire.ConnectionError{Exception: exception(err, false)}
	}
	return &wire.ExceptionResponse{CorrelationID: r.commandID(), Exception: exception(err, r&ofXA != 0)}
}

var (
	errState   = errors.New("illegal state")
	errNoLogin = fmt.Errorf("%w: the connection has not logged in", errState)
)

// xaCodes are those of javax.transaction.xa.XAException.
var xaCodes = []struct {
	cause error
	code  int
}{
	{core.ErrRolledBack, 100},      // XA_RBROLLBACK
	{core.ErrNoSpace, 100},         // a commit that found no room was rolled back
	{core.ErrNoTransaction, -4},    // XAER_NOTA
	{core.ErrTransactionState, -6}, // XAER_PROTO
}

// classes have the javax names, which the writer changes for a client that needs it.
var classes = []struct {
	cause error
	class string
}{
	{core.ErrLogin, "java.lang.SecurityException"},
	{core.ErrDenied, "java.lang.SecurityException"},
	{core.ErrRolledBack, "javax.jms.TransactionRolledBackException"},
	{core.ErrClientID, "javax.jms.InvalidClientIDException"},
	{core.ErrSelector, "javax.jms.InvalidSelectorException"},
	{core.ErrDestination, "javax.jms.InvalidDestinationException"},
	{core.ErrNoSubscription, "javax.jms.InvalidDestinationException"},
	{core.ErrNoDestination, "org.apache.activemq.DestinationDoesNotExistException"},
	{core.ErrNoSpace, "javax.jms.ResourceAllocationException"},
	{core.ErrMessage, "javax.jms.MessageFormatException"},
	{errState, "java.lang.IllegalStateException"},
}

// exception gives err the class that a Java application expects to catch.
func exception(err error, xa bool) *wire.Throwable {
	for _, known := range xaCodes {
		if xa && errors.Is(err, known.cause) {
			return &wire.Throwable{Class: "javax.transaction.xa.XAException", Message: fmt.Sprintf("%v. xaErrorCode:%d", err, known.code)}
		}
	}
	for _, known := range classes {
		if errors.Is(err, known.cause) {
			return &wire.Throwable{Class: known.class, Message: err.Error()}
		}
	}
	return &wire.Throwable{Class: "javax.jms.JMSException", Message: err.Error()}
}

// usesJakarta reports whether a client's version is ActiveMQ 6 or later. 6.0 does not know the javax names.
func usesJakarta(version string) bool {
	first, _, _ := strings.Cut(version, ".")
	major, err := strconv.Atoi(first)
	return err == nil && major >= 6
}

func renameForJakarta(cmd wire.Command) {
	var thrown *wire.Throwable
	switch cmd := cmd.(type) {
	case *wire.ExceptionResponse:
		thrown = cmd.Exception
	case *wire.ConnectionError:
		thrown = cmd.Exception
	default:
		return
	}
	thrown.Class = strings.Replace(thrown.Class, "javax.jms.", "jakarta.jms.", 1)
}
