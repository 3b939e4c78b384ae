package stomp

import (
	"strings"

	wire "github.com/petrel/petrel/internal/wire/stomp"
	"github.com/petrel/petrel/jms/driver"
)

var petrelRefusals = map[wire.Refusal]error{
	wire.RefusedLogin:       driver.ErrLoginRefused,
	wire.RefusedForbidden:   driver.ErrForbidden,
	wire.RefusedClientID:    driver.ErrClientIDInUse,
	wire.RefusedDestination: driver.ErrInvalidDestination,
	wire.RefusedSelector:    driver.ErrInvalidSelector,
	wire.RefusedFull:        driver.ErrBrokerFull,
	wire.RefusedTooLarge:    driver.ErrTooLarge,
	wire.RefusedRolledBack:  driver.ErrRolledBack,
}

// STOMP has no error codes, so other brokers' refusals are known by their
// words: ActiveMQ's body starts with a Java class, RabbitMQ's message is a label,
// and Artemis's is a sentence.
var tellingWords = []struct {
	words string
	kind  error
}{
	{"InvalidSelectorException", driver.ErrInvalidSelector},
	{"Invalid selector", driver.ErrInvalidSelector},
	{"InvalidClientIDException", driver.ErrClientIDInUse},
	{"InvalidDestinationException", driver.ErrInvalidDestination},
	{"ResourceAllocationException", driver.ErrBrokerFull},
	{"TransactionRolledBackException", driver.ErrRolledBack},
	{"or password is invalid", driver.ErrLoginRefused},
	{"Bad CONNECT", driver.ErrLoginRefused},
	{"SecurityException", driver.ErrForbidden},
	{"is not authorized", driver.ErrForbidden},
	{"does not have permission", driver.ErrForbidden},
	{"Destination does not exist", driver.ErrInvalidDestination},
	{"access_refused", driver.ErrForbidden},
	{"Invalid destination", driver.ErrInvalidDestination},
	{"resource_locked", driver.ErrInvalidDestination},
	{"not_found", driver.ErrInvalidDestination},
	{"maximum data length", driver.ErrTooLarge},
	{"maximum frame size", driver.ErrTooLarge},
}

// refusal reads an ERROR frame.
func refusal(frame *wire.Frame) *driver.BrokerError {
	text := frame.Get(wire.HeaderMessage)
	if code, found := frame.Lookup(wire.HeaderRefusal); found {
		return &driver.BrokerError{Kind: petrelRefusals[wire.Refusal(code)], Code: code, Text: text}
	}
	detail, _, _ := strings.Cut(string(frame.Body), "\n")
	detail = strings.TrimSpace(detail)
	if strings.Contains(detail, text) {
		text = detail
	} else if detail != "" {
		text += ": " + detail
	}
	for _, known := range tellingWords {
		if strings.Contains(text, known.words) {
			return &driver.BrokerError{Kind: known.kind, Text: text}
		}
	}
	return &driver.BrokerError{Text: text}
}

// loginRefusal is refusal for the answer to CONNECT.
func loginRefusal(frame *wire.Frame) error {
	err := refusal(frame)
	if err.Kind == driver.ErrForbidden { //nolint:errorlint // Kind is a bare sentinel.
		err.Kind = driver.ErrLoginRefused
	}
	if isUnknownVirtualHost(err) {
		err.Text += " (the URL option stomp.host names it)"
	}
	return err
}
