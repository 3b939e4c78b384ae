package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/pflag"

	"github.com/petrel/petrel/jms"
)

const shortestAnswerTime = time.Second

type login struct{ User, Password string }

func (l *login) bind(flags *pflag.FlagSet) {
	envFlag(flags, &l.User, "user", "PETREL_USER", "The user's `NAME`.")
	envFlag(flags, &l.Password, "password", "PETREL_PASSWORD", "The user's `PASSWORD`. The variable keeps it out of the process list.")
}

// connectionFlags are shared by the commands that are clients of a broker.
type connectionFlags struct {
	URL, ClientID string
	login
	// timeout, if positive, bounds connecting, which under failover: would go on for ever, and closing.
	timeout time.Duration
}

func (f *connectionFlags) bind(flags *pflag.FlagSet) {
	flags.StringVarP(&f.URL, "url", "u", "tcp://127.0.0.1:61616", "The broker's `URL`, with any of ActiveMQ's options. ($PETREL_URL)")
	f.URL = cmp.Or(os.Getenv("PETREL_URL"), f.URL)
	f.login.bind(flags)
	envFlag(flags, &f.ClientID, "client-id", "PETREL_CLIENT_ID", "The client's `ID`, which a durable subscription needs.")
}

// factory does not connect yet.
func (f connectionFlags) factory(std streams) (*jms.ConnectionFactory, error) {
	opts := []jms.Option{jms.Logger(slog.New(slog.NewTextHandler(std.err, nil)))}
	if f.User != "" {
		opts = append(opts, jms.Credentials(f.User, f.Password))
	} else if f.Password != "" {
		return nil, usageError{errors.New("a password was given with no --user")}
	}
	if f.ClientID != "" {
		opts = append(opts, jms.ClientID(f.ClientID))
	}
	factory, err := jms.NewConnectionFactory(f.URL, opts...)
	if err != nil {
		return nil, usageError{err}
	}
	return factory, nil
}

// asCommand tells Petrel that the connection must not create the queues that it reads. The prefix is one of package policy's.
func (f connectionFlags) asCommand(prefix string) connectionFlags {
	f.ClientID = prefix + cmp.Or(f.ClientID, rand.Text())
	return f
}

// bounded is for a step that needs the broker's answer. It allows a round trip even if the timeout is very short.
func (f connectionFlags) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if f.timeout <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, max(f.timeout, shortestAnswerTime))
}

// withSession runs work in a session on a new connection, and then closes both.
func (f connectionFlags) withSession(ctx context.Context, std streams, mode jms.AckMode, work func(*jms.Session) error) error {
	factory, err := f.factory(std)
	if err != nil {
		return err
	}
	defer factory.Close()
	connecting, cancel := f.bounded(ctx)
	defer cancel()
	conn, err := factory.Connect(connecting)
	if err != nil {
		return err
	}
	session, err := conn.NewSession(mode)
	if err != nil {
		return err
	}
	return f.close(conn, work(session))
}

// close ends a connection whose work had this outcome, and returns the command's.
func (f connectionFlags) close(conn *jms.Connection, outcome error) error {
	if f.timeout <= 0 {
		return cmp.Or(outcome, conn.Close())
	}
	if outcome != nil { // the timeout may be spent already
		f.timeout = shortestAnswerTime
	}
	ctx, cancel := f.bounded(context.Background())
	defer cancel()
	err := conn.Shutdown(ctx)
	if err != nil && errors.Is(outcome, jms.ErrNoMessage) {
		return fmt.Errorf("no message came, but the broker does not answer, so it may have some: %w", err)
	}
	return cmp.Or(outcome, err)
}
