package config

import (
	"context"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

const samples = "../../broker/config/testdata"

var connectorAddress = regexp.MustCompile(`((?:<(?:amq:)?transportConnector [^>]*uri="|clinic.uri=)[\w+]+://)[\w.]+:(?:\d+|\$\{[^}]*\})`)

// site is a copy of a configuration directory, whose ports are free ones on loopback.
type site struct {
	*testing.T
	dir string
}

func newSite(t *testing.T, source string) site {
	s := site{t, t.TempDir()}
	entries, err := os.ReadDir(source)
	require.NoError(t, err)
	for _, entry := range entries {
		text, err := os.ReadFile(filepath.Join(source, entry.Name()))
		require.NoError(t, err)
		text = connectorAddress.ReplaceAll(text, []byte("${1}127.0.0.1:0"))
		require.NoError(t, os.WriteFile(s.path(entry.Name()), text, 0o600))
	}
	return s
}

func (s site) path(name string) string { return filepath.Join(s.dir, name) }

// command runs in the site's directory, where relative paths start.
func (s site) command(verb, file string, flags ...string) []string {
	command := []string{"env", "-C", s.dir, "ACTIVEMQ_ENCRYPTION_PASSWORD=activemq", peer.PetrelBinary(s), verb, "--config", file, "--console", "127.0.0.1:0"}
	return append(command, flags...)
}

// run returns what a command printed, and whether it succeeded.
func (s site) run(verb, file string, flags ...string) (string, bool) {
	command := s.command(verb, file, flags...)
	output, err := exec.CommandContext(s.context(), command[0], command[1:]...).CombinedOutput()
	assert.NotContains(s, string(output), "sample-", "a password is printed")
	return string(output), err == nil
}

func (s site) context() context.Context {
	ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
	s.Cleanup(cancel)
	return ctx
}

type server struct {
	*peer.Process
	site site
}

func (s site) start(file string, flags ...string) server {
	p := peer.Start(s, nil, s.command("serve", file, flags...)...)
	s.Cleanup(func() { assert.NotContains(s, p.Output(), "sample-", "a password is logged") })
	return server{p, s}
}

func (s site) serve(file string, flags ...string) server {
	b := s.start(file, flags...)
	b.await("broker ready")
	return b
}

func (b server) await(text string) { b.AwaitOutput(regexp.QuoteMeta(text)) }

// address returns the host and port that the broker logged for a scheme.
func (b server) address(scheme string) string {
	found := regexp.MustCompile(`listening .*uri=`+regexp.QuoteMeta(scheme)+`://(\S+)`).FindAllStringSubmatch(b.Output(), -1)
	require.NotEmpty(b.site, found, "no %s port", scheme)
	return found[len(found)-1][1]
}

func (s site) factory(url string, options ...jms.Option) *jms.ConnectionFactory {
	factory, err := jms.NewConnectionFactory(url, append(options, jms.Logger(slog.New(slog.DiscardHandler)), jms.Reconnect(false))...)
	require.NoError(s, err)
	s.Cleanup(func() { _ = factory.Close() }) // its broker may have been killed
	return factory
}

func (s site) template(url string, options ...jms.Option) *template.Template {
	tmpl, err := template.New(s.factory(url, options...))
	require.NoError(s, err)
	return tmpl
}

func (s site) send(url string, to jms.Destination, text string, options ...template.SendOption) {
	_, err := s.template(url).Send(s.context(), to, text, options...)
	require.NoError(s, err)
}

func (s site) receive(url string, from jms.Destination) *jms.Message {
	conn, err := s.factory(url).Connect(s.context())
	require.NoError(s, err)
	session, err := conn.NewSession(jms.IndividualAcknowledge)
	require.NoError(s, err)
	consumer, err := session.NewConsumer(s.context(), from)
	require.NoError(s, err)
	m, err := consumer.Receive(s.context())
	require.NoError(s, err)
	return m
}

// awaitQueue learns of a queue from the advisories, which does not create it.
func (s site) awaitQueue(url, name string) {
	conn, err := s.factory(url).Connect(s.context())
	require.NoError(s, err)
	session, err := conn.NewSession(jms.AutoAcknowledge)
	require.NoError(s, err)
	consumer, err := session.NewConsumer(s.context(), jms.QueueAdvisories())
	require.NoError(s, err)
	for m, err := range consumer.Messages(s.context()) {
		require.NoError(s, err)
		if advisory, _ := m.Advisory(); advisory.Destination == jms.Queue(name) {
			return
		}
	}
	s.Fatalf("there is no queue %s", name)
}
