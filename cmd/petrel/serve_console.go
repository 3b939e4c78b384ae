package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/config"
	"github.com/petrel/petrel/broker/console"
)

const consoleRetry = time.Second

type consoleFlags struct {
	Console     string
	ConsoleHost []string
	// consoleLogin, if set, replaces the console's users.
	consoleLogin func(broker.Credentials) (broker.Identity, error)
}

func (f *consoleFlags) bind(flags *pflag.FlagSet) {
	flags.StringVar(&f.Console, "console", "", "The `ADDRESS` of the web console, admin API and metrics: HOST:PORT, https://HOST:PORT, or off. "+
		"Default: "+console.DefaultAddress+", but off with --listen.")
	flags.StringSliceVar(&f.ConsoleHost, "console-host", nil, "Another DNS `NAME` by which the console is reached. Repeat it for more.")
}

// consoleURL reads a port, HOST:PORT or a URL.
func consoleURL(text string) (*url.URL, error) {
	if _, err := strconv.ParseUint(text, 10, 16); err == nil {
		text = "127.0.0.1:" + text
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("--console must be HOST:PORT, or an http:// or https:// URL")
	}
	return u, nil
}

// consoleConfig returns nil if there is to be no console.
func (c *serveCommand) consoleConfig(key broker.TLS, jetty *config.Console) (*console.Config, error) {
	if c.Console == "off" || c.Console == "" && len(c.Listen) > 0 {
		if len(c.ConsoleHost) > 0 {
			return nil, errors.New("--console-host is given, but the console is off; add --console")
		}
		return nil, nil
	}
	settings := &console.Config{Hosts: c.ConsoleHost, Version: version()}
	if jetty != nil {
		settings.Address, settings.Admits = jetty.Address, jetty.Admits
		if jetty.Authenticate != nil {
			settings.Authenticate, settings.AdminGroups, settings.ViewerGroups = jetty.Authenticate, jetty.Admins, jetty.Viewers
		}
		if jetty.TLS.KeyStore != "" {
			settings.TLS = &jetty.TLS
		}
	}
	if c.consoleLogin != nil {
		settings.Authenticate, settings.AdminGroups, settings.ViewerGroups = c.consoleLogin, nil, nil
	}
	if c.Console == "" {
		return settings, nil
	}
	u, err := consoleURL(c.Console)
	switch {
	case err != nil:
		return nil, err
	case u.User != nil || strings.Trim(u.Path, "/")+u.RawQuery != "":
		return nil, errors.New("--console takes only a host and a port")
	case u.Scheme == "https":
		settings.TLS = cmp.Or(settings.TLS, &key)
	}
	settings.Address = u.Host
	return settings, nil
}

func (c *serveCommand) runWithConsole(ctx context.Context, b *broker.Broker, jetty *config.Console, reloader *config.Reloader) error {
	settings, err := c.consoleConfig(b.Config().TLS, jetty)
	if err != nil {
		return usageError{err}
	}
	if settings == nil {
		return b.Run(ctx)
	}
	settings.Reload = reloader.Reload
	web, err := console.New(b, *settings)
	if err != nil {
		return refusal(err)
	}
	listener, err := web.Listen()
	if err != nil && c.Console != "" {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return b.Run(ctx) })
	group.Go(func() error {
		if err != nil {
			listener = awaitConsolePort(ctx, web, b.Config().Logger, err)
			if listener == nil {
				return nil
			}
		}
		return web.Serve(ctx, listener)
	})
	return group.Wait()
}

// awaitConsolePort is for a port that the command line did not ask for, which
// the master on the same machine may have. It returns nil if ctx ends first.
func awaitConsolePort(ctx context.Context, web *console.Console, log *slog.Logger, cause error) net.Listener {
	log.Warn(fmt.Sprintf("%v; it opens when the port is free, or choose another with --console", cause))
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(consoleRetry):
		}
		if listener, err := web.Listen(); err == nil {
			return listener
		}
	}
}
