// Package console serves a broker to its operators over HTTP: the web console,
// the JSON admin API under /api/v1, ActiveMQ's REST message API, Jolokia and XML
// pages, Prometheus metrics, and health and readiness.
// The exported types are the API's JSON.
package console

import (
	"cmp"
	"context"
	"crypto/tls"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/internal/keystore"
	"github.com/petrel/petrel/internal/transport"
)

// DefaultAddress is where ActiveMQ has its console too.
const DefaultAddress = "127.0.0.1:8161"

// stopGrace is how long a stop waits for answers that are being written.
const stopGrace = 2 * time.Second

//go:embed ui/*.html ui/*.css ui/*.js ui/*.svg
var embedded embed.FS

// Config describes a console. Its zero value listens on [DefaultAddress], and
// has the broker's users with their permissions.
type Config struct {
	// Address is a host and a port. One that is not loopback needs users, or the
	// broker's AllowAnonymous.
	Address string
	// TLS, if set, is the key with which to serve HTTPS.
	TLS *broker.TLS
	// Hosts are more names that the console is reached by. It always answers to
	// IP addresses, localhost, the machine's name and the host in Address.
	Hosts []string

	// Admits, if set, says which clients are answered. Any other gets status 403, whatever it asks for.
	Admits func(client netip.Addr) bool

	// Authenticate gives the console users of its own, in place of the broker's.
	Authenticate func(broker.Credentials) (broker.Identity, error)
	// If either list is set, members of AdminGroups may do what their permissions
	// allow, members of ViewerGroups may only look, and others may not log in.
	// An Identity tells its groups with a method InGroup(string) bool.
	AdminGroups, ViewerGroups []string

	// Reload, if set, has the broker read its files again, and returns the changes that need a restart.
	Reload func() (needRestart []string, err error)

	// Version is shown as the broker's.
	Version string
}

// Console is one broker's console. It outlasts the broker's terms, so it also
// shows a standby. Goroutines may share it.
type Console struct {
	broker   *broker.Broker
	config   Config
	log      *slog.Logger
	tls      *tls.Config
	hosts    []string
	handler  http.Handler
	sampler  sampler
	sessions sessions
	logins   core.RecentLogins
	// exporting lets one export at a time take up the disk.
	exporting sync.Mutex
	// hung logs why /healthz fails.
	hung sync.Once
}

// New checks the configuration. It opens no port.
func New(b *broker.Broker, config Config) (*Console, error) {
	settings := b.Config()
	config.Address = cmp.Or(config.Address, DefaultAddress)
	host, _, err := net.SplitHostPort(config.Address)
	if err != nil {
		return nil, fmt.Errorf("the console needs a host and a port, as in %s: %w", DefaultAddress, err)
	}
	ip, _ := netip.ParseAddr(host)
	loopback := ip.IsLoopback() || strings.EqualFold(host, "localhost")
	if !loopback && config.Authenticate == nil && settings.Authenticate == nil && !settings.AllowAnonymous {
		return nil, fmt.Errorf("console on %s: %w", config.Address, broker.ErrAnonymous)
	}
	machine, _ := os.Hostname() // without it, the other names still work
	c := &Console{broker: b, config: config, log: cmp.Or(settings.Logger, slog.Default())}
	c.hosts = append([]string{host, machine}, config.Hosts...)
	if config.TLS != nil {
		c.tls, err = serverTLS(*config.TLS, c.log)
		if err != nil {
			return nil, fmt.Errorf("console on %s: %w", config.Address, err)
		}
	}
	pages, err := fs.Sub(embedded, "ui")
	if err != nil {
		return nil, err
	}
	c.handler = admitting(config.Admits, c.routes(pages))
	return c, nil
}

func serverTLS(key broker.TLS, log *slog.Logger) (*tls.Config, error) {
	if key.KeyStore == "" {
		if key.Config == nil {
			return nil, transport.ErrNoKey
		}
		return key.Config.Clone(), nil
	}
	files, err := keystore.NewReloader(keystore.Files{
		KeyStore: key.KeyStore, KeyStorePassword: key.KeyStorePassword, KeyFile: key.KeyFile,
		KeyPassword: key.KeyPassword, KeyAlias: key.KeyAlias, TrustStore: key.TrustStore, TrustStorePassword: key.TrustStorePassword,
	}, log)
	if err != nil {
		return nil, err
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		now := files.Current()
		config := &tls.Config{Certificates: []tls.Certificate{*now.Certificate}}
		if now.Trusted != nil {
			config.ClientCAs, config.ClientAuth = now.Trusted, tls.VerifyClientCertIfGiven
		}
		return config, nil
	}}, nil
}

// Listen opens the console's port, for Serve.
func (c *Console) Listen() (net.Listener, error) {
	listener, err := net.Listen("tcp", c.config.Address)
	if err != nil {
		return nil, fmt.Errorf("open the console: %w", err)
	}
	if c.tls != nil {
		listener = tls.NewListener(listener, c.tls)
	}
	return listener, nil
}

// Serve answers on a listener from Listen until ctx ends, and then closes it.
func (c *Console) Serve(ctx context.Context, listener net.Listener) error {
	ctx, cancel := context.WithCancel(ctx)
	server := &http.Server{
		Handler:           c.handler,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    256 << 10,
		ErrorLog:          slog.NewLogLogger(c.log.Handler(), slog.LevelDebug),
	}
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer cancel()
	helpers.Go(func() { c.sampler.run(ctx, c.broker) })
	helpers.Go(func() {
		<-ctx.Done()
		grace, cancel := context.WithTimeout(context.Background(), stopGrace)
		defer cancel()
		if server.Shutdown(grace) != nil {
			server.Close()
		}
	})
	scheme := "http"
	if c.tls != nil {
		scheme = "https"
	}
	c.log.Info("console", "url", scheme+"://"+listener.Addr().String())
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve the console: %w", err)
	}
	return nil
}

func (c *Console) routes(pages fs.FS) http.Handler {
	private := http.NewServeMux()
	private.Handle("GET /metrics", c.loggedIn(c.metrics))
	private.Handle("GET /api/v1/broker", c.loggedIn(func(r *request) error { return r.reply(c.overview(r)) }))
	private.Handle("POST /api/v1/reload", c.loggedIn(c.reload))
	for pattern, handle := range map[string]func(*request) error{
		"GET /api/v1/history":       c.history,
		"GET /api/v1/destinations":  c.destinations,
		"GET /api/v1/destination":   c.destination,
		"GET /api/v1/removal":       viewRemoval,
		"GET /api/v1/subscriptions": subscriptions,
		"GET /api/v1/subscription":  subscription,
		"GET /api/v1/connections":   connections,
		"GET /api/v1/consumers":     consumers,
		"GET /api/v1/jobs":          jobs,
		"GET /api/v1/job":           viewJob,
		"GET /api/v1/dead-letters":  deadLetters,
		"GET /api/v1/messages":      browse,
		"GET /api/v1/message":       viewMessage,
		"GET /api/v1/body":          downloadBody,
		"POST /api/v1/count":        count,
		"POST /api/v1/export":       c.export,
		"POST /api/v1/send":         change(c.log, "send", send),
		"POST /api/v1/delete":       change(c.log, "delete", deleteMessages),
		"POST /api/v1/move":         change(c.log, "move", move),
		"POST /api/v1/retry":        change(c.log, "retry", retry),
		"POST /api/v1/create":       change(c.log, "create", create),
		"POST /api/v1/remove":       change(c.log, "remove", remove),
		"POST /api/v1/pause":        change(c.log, "pause", setPaused(true)),
		"POST /api/v1/resume":       change(c.log, "resume", setPaused(false)),
		"POST /api/v1/unsubscribe":  change(c.log, "unsubscribe", unsubscribe),
		"POST /api/v1/disconnect":   change(c.log, "disconnect", disconnect),
		"POST /api/v1/cancel":       change(c.log, "cancel", cancelJob),

		"GET " + xmlPath + "queues.jsp":      destinationsPage(address.KindQueue),
		"GET " + xmlPath + "topics.jsp":      destinationsPage(address.KindTopic),
		"GET " + xmlPath + "subscribers.jsp": subscribersPage,
	} {
		private.Handle(pattern, c.loggedIn(c.duringTerm(handle)))
	}
	messageAPI := c.messageAPI()
	private.Handle("/api/message", messageAPI)
	private.Handle("/api/message/", messageAPI)

	// The pages hold nothing of the broker, and one of them is the sign-in.
	files := http.FileServerFS(pages)
	private.Handle("GET /{$}", files)
	private.Handle("GET /ui/", http.StripPrefix("/ui", files))
	private.Handle("GET /admin/", http.RedirectHandler("/", http.StatusFound))
	private.Handle("GET "+xmlPath, http.NotFoundHandler())
	private.Handle("POST /api/v1/sign-in", c.forAnyone(c.signIn))
	private.Handle("POST /api/v1/sign-out", c.forAnyone(c.signOut))

	public := http.NewServeMux()
	c.addProbes(public)
	public.Handle("/", c.ownSiteOnly(private))
	jolokia := c.ownSiteOnly(c.loggedIn(c.jolokia))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isJolokia(r) { // a ServeMux would tidy the slashes and dots in a bean's name
			jolokia.ServeHTTP(w, r)
		} else {
			public.ServeHTTP(w, r)
		}
	})
}
