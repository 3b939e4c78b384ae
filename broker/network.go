package broker

import (
	"crypto/tls"
	"errors"
	"time"

	"github.com/petrel/petrel/broker/internal/protocol/network"
	"github.com/petrel/petrel/internal/keystore"
	"github.com/petrel/petrel/internal/transport"
)

// LinkStats is the state of one link to another broker.
type LinkStats struct {
	// Name is the network connector's, and Peer the other broker's once it has answered.
	Name string `json:"name"`
	Peer string `json:"peer,omitempty"`
	// Address is what this broker dials, or where the other has dialled from.
	Address string `json:"address"`
	// Dialed says that the connector is this broker's. Another broker's is listed only while it is up.
	Dialed bool `json:"dialed"`
	Duplex bool `json:"duplex"`
	Up     bool `json:"up"`
	// Since is when it came up or went down.
	Since time.Time `json:"since"`
	// Error says why it is down, or what was last refused since it came up.
	Error string `json:"error,omitempty"`
	// Connects counts the times that it has come up.
	Connects uint64 `json:"connects"`
	// The other broker has confirmed Forwarded messages, refused Refused, and sent Received.
	Forwarded uint64 `json:"forwarded"`
	Refused   uint64 `json:"refused"`
	Received  uint64 `json:"received"`
	// InFlight is the messages that it has yet to confirm.
	InFlight int64 `json:"inFlight"`
	// Subscriptions counts this broker's stand-ins for the other's consumers.
	Subscriptions int64 `json:"subscriptions"`
}

func linkStatsOf(s network.Status) LinkStats {
	return LinkStats{
		Name: s.Name, Peer: s.Peer, Address: s.Address, Dialed: s.Dialed, Duplex: s.Duplex, Up: s.Up, Since: s.Since, Error: s.Error,
		Connects: s.Connects, Forwarded: s.Forwarded, Refused: s.Refused, Received: s.Received, InFlight: s.InFlight, Subscriptions: s.Subscriptions,
	}
}

func (b *Broker) newNetworkConnectors() error {
	var problems []error
	for _, given := range b.config.NetworkConnectors {
		c, err := network.NewConnector(given, b.config.TLS.forLinks)
		if err != nil {
			problems = append(problems, err)
			continue
		}
		b.networkConnectors = append(b.networkConnectors, c)
	}
	return errors.Join(problems...)
}

// forLinks has a link show the broker's own certificate, and trust those that its ports do.
func (t TLS) forLinks() (*tls.Config, error) {
	files := t.forPorts(nil).Files
	if files != (keystore.Files{}) {
		return transport.ClientTLS(files)
	}
	return t.Config, nil
}
