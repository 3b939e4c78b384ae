package openwire

import (
	"cmp"
	"errors"
	"regexp"
	"strings"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/internal/wellknown"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// A Restorer converts messages that another broker has stored. The zero value is ready.
type Restorer struct{ packer packer }

// Message keeps all that a consumer can see, and the time when the message first arrived.
func (r *Restorer) Message(m *wire.Message) (*message.Message, error) {
	native, err := r.packer.pack(m)
	if err != nil {
		return nil, err
	}
	converted := toMessage(m)
	converted.Arrival = m.BrokerInTime
	if native != nil {
		converted.Native, converted.NativeFormat = native, message.FormatOpenWire
	}
	return converted, nil
}

// Address converts a destination.
func (*Restorer) Address(d wire.Destination) address.Address { return toAddress(d) }

// mqttSubscription matches the names under which ActiveMQ keeps an MQTT client's subscriptions.
var mqttSubscription = regexp.MustCompile(`^(AT_MOST|AT_LEAST|EXACTLY)_ONCE:`)

// ErrLinkSubscription refuses a subscription that is no loss if it is empty, since a link that needs one makes it.
var ErrLinkSubscription = errors.New("it is a network link's; let the link forward its messages")

// Durable converts a subscription. With an error, no client of Petrel's would come back for it.
func (*Restorer) Durable(s *wire.SubscriptionInfo) (core.Durable, error) {
	d := core.Durable{
		Topics:   toAddress(cmp.Or(s.SubscribedDestination, s.Destination)),
		ClientID: s.ClientID, Name: s.SubscriptionName, Selector: s.Selector, NoLocal: s.NoLocal,
	}
	if strings.HasPrefix(d.Name, wellknown.LinkSubscriptionPrefix) {
		return d, ErrLinkSubscription
	}
	if mqttSubscription.MatchString(d.Name) {
		return d, errors.New("it is part of an MQTT session; its client must drain it at ActiveMQ, and subscribe again")
	}
	return d, nil
}
