package testbroker

import (
	"crypto/rand"
	"crypto/tls"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/config"
)

// ActiveMQXML takes the broker's name, policies, virtual destinations, plugins,
// users and permissions from an activemq.xml, but not its ports, keys or store.
// The properties, which may be nil, fill placeholders. A file that `petrel serve`
// would refuse fails the test.
//
// With users, give a factory its login with jms.Credentials. The test broker's
// own calls, such as [Broker.Send], need none.
func ActiveMQXML(path string, properties map[string]string) Option {
	return func(s *settings) {
		file, err := config.Load(path, config.Options{
			Properties: properties, SkipPorts: true, SkipStore: true, SkipConsole: true, TLS: broker.TLS{Config: &tls.Config{}},
		})
		if err != nil {
			s.err = err
			return
		}
		Configure(func(c *broker.Config) {
			c.Name, c.Messaging, c.Authenticate = file.Broker.Name, file.Broker.Messaging, file.Broker.Authenticate
		})(s)
	}
}

// ownUser is how the test broker's own client logs in, whatever users there are.
type ownUser struct{}

var ownPassword = rand.Text()

func (ownUser) Name() string                               { return "testbroker" }
func (ownUser) May(broker.Operation, address.Address) bool { return true }

func admitOwnUser(c *broker.Config) {
	if others := c.Authenticate; others != nil {
		c.Authenticate = func(login broker.Credentials) (broker.Identity, error) {
			if login.Password == ownPassword {
				return ownUser{}, nil
			}
			return others(login)
		}
	}
}
