package jms

import (
	"errors"
	"fmt"
	"slices"

	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/internal/uri"
	"github.com/petrel/petrel/jms/driver"
	_ "github.com/petrel/petrel/jms/openwire" // the one protocol that is always linked
)

// endpoint is one broker that a URL names.
type endpoint struct {
	driver.Endpoint
	uri       uri.URI
	protocol  transport.Protocol
	preferred bool
}

// name identifies the endpoint, with no options or login.
func (e *endpoint) name() string { return e.uri.Bare().String() }

// expected is what the URL says of the broker.
func (e *endpoint) expected() driver.Broker {
	return driver.Broker{Name: e.uri.Scheme + "://", Capabilities: e.Capabilities()}
}

// openEndpoints reads a URL into s, applies opts over it, and returns its brokers.
func (s *settings) openEndpoints(url string, opts []Option) ([]*endpoint, error) {
	u, err := uri.Parse(url)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidOption, err)
	}
	options := u.Options()
	var endpoints []*endpoint
	switch {
	case u.Scheme == "failover":
		endpoints, err = s.openFailover(u, options, opts)
	case u.Composite():
		err = fmt.Errorf("%w: %s: only failover: may list several brokers", ErrUnsupported, u.Scheme)
	default:
		s.readConnectionOptions(u, options)
		err = applyAll(s, opts, Option.configure)
		if err == nil {
			endpoints = make([]*endpoint, 1)
			endpoints[0], err = s.openEndpoint(u, options)
		}
	}
	return endpoints, err
}

func (s *settings) openFailover(u uri.URI, options *uri.Options, opts []Option) ([]*endpoint, error) {
	if len(u.Components) == 0 {
		return nil, fmt.Errorf("%w: %s lists no broker", ErrInvalidOption, u)
	}
	// A login written on the brokers serves if the URL has none of its own.
	for _, member := range u.Components {
		if member.User != nil && u.User != nil && member.User.String() != u.User.String() {
			return nil, fmt.Errorf("%w: the brokers of %s have different logins", ErrInvalidOption, u)
		}
		if member.User != nil {
			u.User = member.User
		}
	}
	s.readConnectionOptions(u, options)
	s.reconnect.readFailoverOptions(options)
	nested := options.Prefixed("nested.")
	preferred := []string{u.Components[0].Bare().String()}
	options.List("priorityURIs", &preferred)
	if err := applyAll(s, opts, Option.configure); err != nil {
		return nil, err
	}
	if err := s.finishOptions(options); err != nil {
		return nil, err
	}

	var endpoints []*endpoint
	for _, member := range u.Components {
		for name, value := range nested {
			member = member.With(name, value)
		}
		memberOptions := member.Options()
		for name := range memberOptions.Prefixed("jms.") {
			memberOptions.Reject("jms."+name, "it belongs after the closing bracket of failover:(...)")
		}
		e, err := s.openEndpoint(member, memberOptions)
		if err != nil {
			return nil, err
		}
		if len(endpoints) > 0 && e.protocol != endpoints[0].protocol {
			return nil, fmt.Errorf("%w: %s mixes %s and %s", ErrInvalidOption, u, endpoints[0].protocol, e.protocol)
		}
		endpoints = append(endpoints, e)
	}
	return endpoints, markPreferred(endpoints, preferred)
}

func markPreferred(endpoints []*endpoint, urls []string) error {
	for _, url := range urls {
		u, err := uri.Parse(url)
		i := slices.IndexFunc(endpoints, func(e *endpoint) bool { return e.name() == u.Bare().String() })
		if err != nil || i < 0 {
			return fmt.Errorf("%w: priorityURIs names %s, which is not one of the brokers", ErrInvalidOption, uri.Redact(url))
		}
		endpoints[i].preferred = true
	}
	return nil
}

func (s *settings) openEndpoint(u uri.URI, options *uri.Options) (*endpoint, error) {
	dialer, err := transport.NewDialer(u, options, s.tls)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidOption, err)
	}
	protocol := dialer.Scheme.Protocol
	if protocol == transport.Auto {
		protocol = transport.OpenWire
	}
	open, linked := driver.Lookup(string(protocol))
	if !linked {
		return nil, fmt.Errorf(`%w: %s:// needs its driver: import _ "github.com/petrel/petrel/jms/%s"`, ErrUnsupported, u.Scheme, protocol)
	}
	opened, err := open(driver.Target{Scheme: u.Scheme, Host: u.Host, Dial: dialer.Dial, Options: options, Logger: s.logger})
	if err := errors.Join(err, s.finishOptions(options)); err != nil {
		return nil, err
	}
	return &endpoint{Endpoint: opened, uri: u, protocol: protocol}, nil
}

// finishOptions refuses the options that nobody took, and logs those with no effect.
func (s *settings) finishOptions(options *uri.Options) error {
	if err := options.Err(); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalidOption, err)
	}
	for _, note := range options.Notes() {
		s.logger.Info(note)
	}
	return nil
}
