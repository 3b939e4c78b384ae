package token

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/time/rate"
)

const (
	// keyLife is how long a key that the issuer has withdrawn may still be trusted.
	keyLife      = 5 * time.Minute
	fetchTimeout = 5 * time.Second
	maxKeySet    = 1 << 20
)

var errInsecure = errors.New("the URL of the issuer's keys must be https://, unless it is on loopback")

func isSecure(u *url.URL) bool {
	ip, _ := netip.ParseAddr(u.Hostname())
	return u.Scheme == "https" && u.Host != "" || u.Scheme == "http" && (ip.IsLoopback() || u.Hostname() == "localhost")
}

// keys is the issuer's key set. It is fetched again when it is old, or when no key in it fits a token.
type keys struct {
	url    string
	client *http.Client

	mu      sync.Mutex
	set     *oidc.RemoteKeySet
	expires time.Time
}

func newKeys(url string, trusted *x509.CertPool) *keys {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: trusted}, DisableKeepAlives: true}
	return &keys{url: url, client: &http.Client{Timeout: fetchTimeout, Transport: fetcher{transport, rate.NewLimiter(1, 5)}}}
}

func (k *keys) current() *oidc.RemoteKeySet {
	k.mu.Lock()
	defer k.mu.Unlock()
	if now := time.Now(); now.After(k.expires) {
		k.set, k.expires = oidc.NewRemoteKeySet(oidc.ClientContext(context.Background(), k.client), k.url), now.Add(keyLife)
	}
	return k.set
}

// fetcher keeps bad tokens from flooding the issuer with requests, and a redirect from leaving TLS.
type fetcher struct {
	transport http.RoundTripper
	pace      *rate.Limiter
}

func (f fetcher) RoundTrip(request *http.Request) (*http.Response, error) {
	if !isSecure(request.URL) {
		return nil, errInsecure
	}
	if err := f.pace.Wait(request.Context()); err != nil {
		return nil, err
	}
	response, err := f.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusBadRequest {
		response.Body.Close()
		return nil, errors.New(response.Status)
	}
	response.Body = http.MaxBytesReader(nil, response.Body, maxKeySet)
	return response, nil
}

// signatureCheck tells keys that could not be fetched from a wrong signature, which the verifier's error does not.
type signatureCheck struct {
	keys   oidc.KeySet
	outage error
}

func (c *signatureCheck) VerifySignature(ctx context.Context, token string) ([]byte, error) {
	payload, err := c.keys.VerifySignature(ctx, token)
	if err != nil && strings.HasPrefix(err.Error(), "fetching keys") {
		c.outage = err
	}
	return payload, err
}
