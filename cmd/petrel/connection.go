package main

import (
	"context"
	"errors"
	"log/slog"

	"github.com/petrel/petrel/jms"
)

// connectionFlags are shared by the commands that are clients of a broker.
type connectionFlags struct {
	URL      string `short:"u" env:"PETREL_URL" default:"tcp://127.0.0.1:61616" group:"Connection" help:"The broker, with any of ActiveMQ's URL options."`
	User     string `env:"PETREL_USER" placeholder:"NAME" group:"Connection" help:"User name."`
	Password string `env:"PETREL_PASSWORD" placeholder:"TEXT" group:"Connection" help:"Password. The variable keeps it out of the process list."`
	ClientID string `env:"PETREL_CLIENT_ID" placeholder:"ID" group:"Connection" help:"Client id, which a durable subscription needs."`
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

// withSession runs work in a session on a new connection, and then closes both.
func (f connectionFlags) withSession(ctx context.Context, std streams, mode jms.AckMode, work func(*jms.Session) error) error {
	factory, err := f.factory(std)
	if err != nil {
		return err
	}
	defer factory.Close()
	conn, err := factory.Connect(ctx)
	if err != nil {
		return err
	}
	session, err := conn.NewSession(mode)
	if err != nil {
		return err
	}
	if err := work(session); err != nil {
		return err
	}
	return conn.Close()
}
