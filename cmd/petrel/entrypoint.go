package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/console"
)

const imageDataDir = "/var/lib/petrel"

const imageAdvice = `
To add a user:    set ACTIVEMQ_CONNECTION_USER and ACTIVEMQ_CONNECTION_PASSWORD
To let anyone in: set PETREL_ALLOW_ANONYMOUS=true`

// javaVariables are those of ActiveMQ's image that mean nothing here.
var javaVariables = []string{"ACTIVEMQ_JMX_USER", "ACTIVEMQ_JMX_PASSWORD", "ACTIVEMQ_OPTS", "ACTIVEMQ_OPTS_MEMORY"}

// entrypointCommand is serve with the defaults and the variables of ActiveMQ's image.
type entrypointCommand struct{ serveCommand }

func (c *entrypointCommand) define() *cobra.Command {
	cmd := c.serveCommand.define()
	cmd.Use, cmd.Short = "entrypoint", "Run the broker as its container image does."
	cmd.Hidden = true
	cmd.Long = cmd.Short + `

This is serve, but its ports are on all addresses, its data is in ` + imageDataDir + `, and it reads:

    ACTIVEMQ_CONNECTION_USER, _PASSWORD   A user of the broker, in the group "users"
    ACTIVEMQ_WEB_USER, _PASSWORD          The console's only user, in place of the broker's users
    ACTIVEMQ_BROKER_NAME                  The broker's name
    PETREL_ALLOW_ANONYMOUS                true, to run with no user
    PETREL_HOST                           The address of the ports, in place of 0.0.0.0`
	cmd.Example = "PETREL_ALLOW_ANONYMOUS=true petrel entrypoint --json"
	return cmd
}

func (c *entrypointCommand) Run(ctx context.Context, std streams) error {
	if err := c.readLogins(); err != nil {
		return usageError{err}
	}
	c.fillInDefaults()
	log := slog.New(c.logHandler(std.out))
	for _, name := range javaVariables {
		if os.Getenv(name) != "" {
			log.Warn("a variable has no effect, since there is no JVM and no JMX", "name", name)
		}
	}
	err := c.serveCommand.Run(ctx, std)
	if err != nil && strings.HasSuffix(err.Error(), exposureAdvice) { // a --config without users
		return usageError{errors.New(strings.TrimSuffix(err.Error(), exposureAdvice) + imageAdvice)}
	}
	return err
}

func (c *entrypointCommand) fillInDefaults() {
	host := strings.Trim(cmp.Or(os.Getenv("PETREL_HOST"), "0.0.0.0"), "[]")
	// What the defaults have before each port.
	onHost := strings.NewReplacer("127.0.0.1:", net.JoinHostPort(host, ""))
	c.Data = cmp.Or(c.Data, imageDataDir)
	c.Name = cmp.Or(c.Name, os.Getenv("ACTIVEMQ_BROKER_NAME"))
	c.Console = cmp.Or(c.Console, onHost.Replace(console.DefaultAddress))
	if c.Listen == nil && c.Config == "" {
		for _, connector := range broker.DefaultConnectors() {
			c.Listen = append(c.Listen, onHost.Replace(connector.URI))
		}
	}
}

func (c *entrypointCommand) readLogins() error {
	client, clientErr := userFromEnv("ACTIVEMQ_CONNECTION_USER", "ACTIVEMQ_CONNECTION_PASSWORD")
	operator, operatorErr := userFromEnv("ACTIVEMQ_WEB_USER", "ACTIVEMQ_WEB_PASSWORD")
	if operator == nil && operatorErr == nil { // the names that testcontainers-go sets
		operator, operatorErr = userFromEnv("ACTIVEMQ_WEB_ADMIN_NAME", "ACTIVEMQ_WEB_ADMIN_PASSWORD")
	}
	anonymous, err := strconv.ParseBool(cmp.Or(os.Getenv("PETREL_ALLOW_ANONYMOUS"), "false"))
	if err != nil {
		err = errors.New("PETREL_ALLOW_ANONYMOUS must be true or false")
	}
	if err := errors.Join(clientErr, operatorErr, err); err != nil {
		return err
	}
	c.AllowAnonymous = c.AllowAnonymous || anonymous
	if client == nil && c.Users == "" && c.Config == "" && !c.AllowAnonymous {
		return errors.New("the broker has no users" + imageAdvice)
	}
	if client != nil {
		c.moreUsers = []auth.File{{Read: func(*slog.Logger) ([]auth.User, error) { return client, nil }}}
	}
	if operator != nil {
		realm, err := auth.New(auth.Config{Users: operator})
		if err != nil {
			return fmt.Errorf("the console's user: %w", err)
		}
		c.consoleLogin = realm.Authenticate
	}
	return nil
}

// userFromEnv returns one user, or none if neither variable is set. There is no default password.
func userFromEnv(nameVariable, passwordVariable string) ([]auth.User, error) {
	name, password := os.Getenv(nameVariable), os.Getenv(passwordVariable)
	switch {
	case name == "" && password == "":
		return nil, nil
	case name == "" || password == "":
		return nil, fmt.Errorf("set both %s and %s, or neither", nameVariable, passwordVariable)
	}
	return []auth.User{{Name: name, Password: auth.Secret(password), Groups: []string{"users"}}}, nil
}
