// Package stomp turns bytes into STOMP 1.0, 1.1 and 1.2 frames and back, for
// both the client and the broker. It knows nothing of sockets.
package stomp

import "strings"

// Command is the first line of a frame.
type Command string

// The commands of a client.
const (
	Connect     Command = "CONNECT"
	Stomp       Command = "STOMP"
	Send        Command = "SEND"
	Subscribe   Command = "SUBSCRIBE"
	Unsubscribe Command = "UNSUBSCRIBE"
	Ack         Command = "ACK"
	Nack        Command = "NACK"
	Begin       Command = "BEGIN"
	Commit      Command = "COMMIT"
	Abort       Command = "ABORT"
	Disconnect  Command = "DISCONNECT"
)

// The commands of a server.
const (
	Connected Command = "CONNECTED"
	Message   Command = "MESSAGE"
	Receipt   Command = "RECEIPT"
	Error     Command = "ERROR"
)

var commands = [...]Command{
	Send, Message, Ack, Receipt, Begin, Commit, Nack, Abort,
	Subscribe, Unsubscribe, Connect, Stomp, Connected, Disconnect, Error,
}

// abbreviations are the spellings of early clients.
var abbreviations = map[string]Command{"SUB": Subscribe, "UNSUB": Unsubscribe}

// isHandshake reports whether the frame travels before a version is agreed,
// and so has no escapes in its headers.
func (c Command) isHandshake() bool { return c == Connect || c == Stomp || c == Connected }

func (c Command) mayHaveBody() bool { return c == Send || c == Message || c == Error }

// Header is one header line, without escapes.
type Header struct{ Name, Value string }

// Frame is a command, its headers in wire order, and a body.
type Frame struct {
	Command Command
	Headers []Header
	Body    []byte
	// Oversize is the [ErrTooLarge] of a MESSAGE whose body was skipped.
	Oversize error
}

// Lookup returns the value of a header. Of repeated headers the first counts.
func (f *Frame) Lookup(name string) (value string, found bool) {
	for i := range f.Headers {
		if f.Headers[i].Name == name {
			return f.Headers[i].Value, true
		}
	}
	return "", false
}

// Get returns the value of a header, or "" if there is none.
func (f *Frame) Get(name string) string {
	value, _ := f.Lookup(name)
	return value
}

// TrimValues removes the padding that STOMP 1.0 allows around header values.
func (f *Frame) TrimValues() {
	for i := range f.Headers {
		f.Headers[i].Value = strings.Trim(f.Headers[i].Value, " \t")
	}
}
