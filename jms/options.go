package jms

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"time"

	"github.com/petrel/petrel/clock"
)

// Option is a setting for a factory or for one connection.
type Option interface{ configure(*settings) error }

type option func(*settings) error

func (o option) configure(s *settings) error { return o(s) }

// applyAll runs one kind of option's method for each of opts.
func applyAll[O, S any](s *S, opts []O, apply func(O, *S) error) error {
	for _, o := range opts {
		if err := apply(o, s); err != nil {
			return err
		}
	}
	return nil
}

// require refuses an option's value unless ok.
func require(ok bool, option string, value any, want string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("%w: %s(%v): want %s", ErrInvalidOption, option, value, want)
}

// Credentials sets the user and password.
func Credentials(user, password string) Option {
	return CredentialsFunc(fixedCredentials(user, password))
}

func fixedCredentials(user, password string) func(context.Context) (string, string, error) {
	return func(context.Context) (string, string, error) { return user, password, nil }
}

// CredentialsFunc asks f for the user and password at each connect, so they can
// be rotated. An error from f counts as a failed attempt.
func CredentialsFunc(f func(ctx context.Context) (user, password string, err error)) Option {
	return option(func(s *settings) error { s.credentials = f; return nil })
}

// ClientID names the connection, as a durable subscription needs. A broker
// allows one connection for each id. The empty id is none.
func ClientID(id string) Option {
	return option(func(s *settings) error { s.clientID = id; return nil })
}

// Clock sets the time source for timestamps, expiry and redelivery delays.
// Heart-beats, timeouts and reconnection stay on real time.
func Clock(c clock.Clock) Option {
	return option(func(s *settings) error {
		s.clock = c
		return require(c != nil, "Clock", c, "a clock")
	})
}

// Logger sets where the client logs. The default is [slog.Default].
func Logger(l *slog.Logger) Option {
	return option(func(s *settings) error {
		s.logger = l
		return require(l != nil, "Logger", l, "a logger")
	})
}

// TLS sets the base configuration for TLS URLs. Only a factory takes it.
func TLS(config *tls.Config) Option {
	return option(func(s *settings) error { s.tls = config; return nil })
}

// ConnectTimeout bounds one attempt to dial and log in. The default is 30 s.
func ConnectTimeout(d time.Duration) Option {
	return option(func(s *settings) error {
		s.connectTimeout = d
		return require(d > 0, "ConnectTimeout", d, "more than 0")
	})
}

// CloseTimeout bounds how long any Close waits for the broker. The default is 15 s.
func CloseTimeout(d time.Duration) Option {
	return option(func(s *settings) error {
		s.closeTimeout = d
		return require(d > 0, "CloseTimeout", d, "more than 0")
	})
}

// OnError gives f the failures that no call can return, such as a refused
// one-way send or a connection that ended for good. Without it they are logged.
// A connection calls f on a goroutine of its own, one call at a time.
func OnError(f func(error)) Option {
	return option(func(s *settings) error { s.onError = f; return nil })
}

// OnStateChange tells f each state that a connection enters, with the cause, in
// order and on the same goroutine as [OnError].
func OnStateChange(f func(State, error)) Option {
	return option(func(s *settings) error { s.onStateChange = f; return nil })
}

// Reconnect makes a connection on a plain URL restore itself, with its
// consumers, producers and temporary destinations. Unlike on a failover: URL,
// where this is always on, nothing waits for a broker that is down except
// Receive: the first Connect fails at once, so do sends that were unconfirmed,
// and any other call makes one attempt and returns its error.
func Reconnect(on bool) Option {
	return option(func(s *settings) error { s.reconnect.enabled = on || s.reconnect.failover; return nil })
}

// ReconnectBackOff sets the wait between attempts, which doubles from initial
// to longest with jitter, and how many attempts are made; -1 is for ever.
func ReconnectBackOff(initial, longest time.Duration, attempts int) Option {
	return option(func(s *settings) error {
		s.reconnect.delays.First, s.reconnect.delays.Longest, s.reconnect.maxAttempts = initial, longest, attempts
		return require(initial > 0 && longest >= initial && attempts >= -1,
			"ReconnectBackOff", fmt.Sprintf("%v, %v, %d", initial, longest, attempts), "0 < initial <= longest, and attempts of -1 or more")
	})
}

// CheckForDuplicates, on by default, makes a consumer skip a message that it
// had acknowledged and that comes again because a connection failed.
func CheckForDuplicates(on bool) Option {
	return option(func(s *settings) error { s.checkForDuplicates = on; return nil })
}
