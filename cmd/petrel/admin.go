package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/petrel/petrel/broker/console"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/internal/keystore"
	"github.com/petrel/petrel/internal/uri"
	"github.com/petrel/petrel/jms"
)

// wholeList is the highest limit that a list takes.
var wholeList = strconv.Itoa(1<<30 - 1)

// loginFlags are what the admin API needs beside its address.
type loginFlags struct {
	login
	CA string
}

func (f *loginFlags) bind(flags *pflag.FlagSet) {
	f.login.bind(flags)
	envFlag(flags, &f.CA, "ca", "PETREL_CA", "A `FILE` of PEM certificates to trust for an https:// console.")
}

// adminFlags choose between Petrel's admin API and a messaging port, which
// ActiveMQ has too. They read their variables themselves, so that a flag for
// either kind beats a variable for the other.
type adminFlags struct {
	Console string
	URL     string
	loginFlags
	// purges has Petrel log what is consumed through a messaging port as deleted.
	purges bool
}

func (f *adminFlags) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.Console, "console", "", "The `ADDRESS` of the broker's console. Default: "+console.DefaultAddress+". ($PETREL_CONSOLE)")
	flags.StringVarP(&f.URL, "url", "u", "", "The `URL` of a messaging port to use instead, of Petrel or ActiveMQ. ($PETREL_URL)")
	cmd.MarkFlagsMutuallyExclusive("console", "url")
	f.loginFlags.bind(flags)
}

// where returns one of the two addresses.
func (f adminFlags) where() (consoleAddress, brokerURL string) {
	if f.Console != "" || f.URL != "" {
		return f.Console, f.URL
	}
	if address, brokerURL := os.Getenv("PETREL_CONSOLE"), os.Getenv("PETREL_URL"); address != "" || brokerURL == "" {
		return cmp.Or(address, console.DefaultAddress), ""
	}
	return "", os.Getenv("PETREL_URL")
}

func (f adminFlags) broker() string {
	address, brokerURL := f.where()
	return uri.Redact(address + brokerURL)
}

func (f adminFlags) port() connectionFlags {
	_, brokerURL := f.where()
	return connectionFlags{URL: brokerURL, login: f.login}
}

// use runs whichever of the two functions suits the address.
func (f adminFlags) use(ctx context.Context, std streams, viaAPI func(*adminClient) error, viaPort func(*jms.Session) error) error {
	address, brokerURL := f.where()
	if brokerURL != "" {
		prefix := policy.CommandClientPrefix
		if f.purges {
			prefix = policy.PurgeClientPrefix
		}
		return f.port().asCommand(prefix).withSession(ctx, std, jms.Transacted, viaPort)
	}
	client, err := f.client(address)
	if err != nil {
		return err
	}
	defer client.http.CloseIdleConnections()
	return viaAPI(client)
}

type adminClient struct {
	loginFlags
	base *url.URL
	http http.Client
}

func (f loginFlags) client(address string) (*adminClient, error) {
	base, err := consoleURL(address)
	if err != nil {
		return nil, usageError{err}
	}
	trust, err := keystore.Files{TrustStore: f.CA}.Load()
	if err != nil {
		return nil, usageError{fmt.Errorf("--ca: %w", err)}
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = &tls.Config{RootCAs: trust.Trusted}
	return &adminClient{f, base, http.Client{Transport: transport}}, nil
}

// request is a POST if there is a body. The caller closes the response's.
func (c *adminClient) request(ctx context.Context, path string, query url.Values, body any) (*http.Response, error) {
	method, encoded := http.MethodGet, new(bytes.Buffer)
	if body != nil {
		if err := json.NewEncoder(encoded).Encode(body); err != nil {
			return nil, err
		}
		method = http.MethodPost
	}
	target := c.base.JoinPath("api/v1", path)
	target.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, method, target.String(), encoded)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.User != "" {
		request.SetBasicAuth(c.User, c.Password)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("no answer from the console at %s (a broker started with --listen has one only with --console): %w", c.base.Redacted(), errors.Unwrap(err))
	}
	if response.StatusCode == http.StatusOK {
		return response, nil
	}
	defer response.Body.Close()
	var failure console.Failure
	switch {
	case json.NewDecoder(response.Body).Decode(&failure) != nil || failure.Error == "":
		return nil, fmt.Errorf("%s answered %s, which Petrel's console does not; with TLS it needs https://, and ActiveMQ needs --url", c.base.Redacted(), response.Status)
	case response.StatusCode == http.StatusUnauthorized:
		return nil, fmt.Errorf("%s: check --user and PETREL_PASSWORD", failure.Error)
	case response.StatusCode == http.StatusNotFound:
		return nil, notFoundError(failure.Error)
	}
	return nil, errors.New(failure.Error)
}

// notFoundError is the console's word that what was named is not there.
type notFoundError string

func (e notFoundError) Error() string { return string(e) }

func (c *adminClient) call(ctx context.Context, path string, query url.Values, body, answer any) error {
	if body == nil { // a change takes as long as its backlog needs
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Minute)
		defer cancel()
	}
	response, err := c.request(ctx, path, query, body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return json.NewDecoder(response.Body).Decode(answer)
}
