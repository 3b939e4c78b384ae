package testbroker

import (
	"log/slog"
	"time"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/jms"
)

// ExternalVariable is the environment variable that points every test at the
// broker whose URL it holds, as [External] does for one.
const ExternalVariable = "PETREL_TEST_BROKER"

// Protocol is a way to reach the broker: a scheme such as these, or "mqtt+ws".
type Protocol string

// The protocols. For any but OpenWire, a Go client imports its driver, such as
// github.com/petrel/petrel/jms/stomp.
const (
	OpenWire  Protocol = "openwire"
	STOMP     Protocol = "stomp"
	MQTT      Protocol = "mqtt"
	AMQP      Protocol = "amqp"
	WebSocket Protocol = "ws"
)

type settings struct {
	external  string
	protocol  Protocol
	failover  bool
	timeout   time.Duration
	logLevel  slog.Level
	codec     codec.Codec
	client    []jms.Option
	configure []func(*broker.Config)
	// exploration is set in a run of Explore.
	exploration *exploration
	err         error // of an option
}

// Option changes a default of [Start].
type Option func(*settings)

// External runs the test against the broker at url; "" means in this process.
// Calls that need control of the broker then skip the test, and say why.
func External(url string) Option { return func(s *settings) { s.external = url } }

// Over makes the factories speak STOMP, MQTT or AMQP.
func Over(p Protocol) Option { return func(s *settings) { s.protocol = p } }

// Failover gives the factories a failover: URL, so that they resend what a
// fault left unconfirmed.
func Failover() Option { return func(s *settings) { s.failover = true } }

// Timeout is how long any wait may take before it fails the test, 30 seconds by default.
func Timeout(d time.Duration) Option { return func(s *settings) { s.timeout = d } }

// LogLevel is the least that the broker and the factories write to the test's
// output. The default is warnings.
func LogLevel(level slog.Level) Option { return func(s *settings) { s.logLevel = level } }

// Codec converts what [Broker.Send], [Peek] and [Receive] carry.
func Codec(c codec.Codec) Option { return func(s *settings) { s.codec = c } }

// ClientOptions go to every factory, and to the test broker's own client.
func ClientOptions(options ...jms.Option) Option {
	return func(s *settings) { s.client = append(s.client, options...) }
}

// Configure changes the broker's settings, such as its policies, limits or
// users. It is called again at each restart.
func Configure(change func(*broker.Config)) Option {
	return func(s *settings) { s.configure = append(s.configure, change) }
}
