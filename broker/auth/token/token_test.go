package token_test

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/auth/token"
)

var encode = base64.RawURLEncoding.EncodeToString

type claims = map[string]any

func newKey(t *testing.T) *ed25519.PrivateKey {
	_, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	return &key
}

func sign(t *testing.T, key *ed25519.PrivateKey, algorithm string, changes claims) broker.Credentials {
	all := claims{"iss": "shop", "aud": "mq", "sub": "ann", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, changes)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	payload, err := json.Marshal(all)
	require.NoError(t, err)
	text := encode([]byte(`{"alg":"`+algorithm+`"}`)) + "." + encode(payload)
	return broker.Credentials{User: "admin", Password: text + "." + encode(ed25519.Sign(*key, []byte(text)))}
}

// issuerOf fetches the key over TLS. While that is nil, the server fails.
func issuerOf(t *testing.T, key *atomic.Pointer[ed25519.PrivateKey], audience string, more ...string) auth.Directory {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if now := key.Load(); now != nil {
			fmt.Fprintf(w, `{"keys":[{"kty":"OKP","crv":"Ed25519","x":%q}]}`, encode(now.Public().(ed25519.PublicKey)))
		} else {
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	t.Cleanup(server.Close)
	trusted := x509.NewCertPool()
	trusted.AddCert(server.Certificate())
	options := map[string]string{
		"oauth2.jwksUrl": server.URL, "oauth2.issuer": "shop", "oauth2.audience": audience, "oauth2.groupsClaim": "realm.roles",
	}
	for _, flag := range more {
		options[flag] = "true"
	}
	issuer, err := token.FromModule(auth.Module{Trusted: trusted, Options: options})
	require.NoError(t, err)
	return issuer
}

func TestOnlyAValidTokenLogsIn(t *testing.T) {
	var published atomic.Pointer[ed25519.PrivateKey]
	key := newKey(t)
	published.Store(key)
	issuer := issuerOf(t, &published, "mq")
	for _, roles := range []claims{{"realm": claims{"roles": []string{"a", "b"}}}, {"realm.roles": "a, b"}} {
		account, err := issuer.LogIn(sign(t, key, "EdDSA", roles))
		require.NoError(t, err)
		require.Equal(t, "ann [a b]", fmt.Sprint(account.Name, " ", account.Groups))
	}
	for want, login := range map[string]broker.Credentials{
		"expired (Token Expiry: 2":    sign(t, key, "EdDSA", claims{"exp": time.Now().Add(-time.Minute).Unix()}),
		"expired (Token Expiry: 0001": sign(t, key, "EdDSA", claims{"exp": nil}),
		"not before":                  sign(t, key, "EdDSA", claims{"nbf": time.Now().Add(time.Hour).Unix()}),
		"different provider":          sign(t, key, "EdDSA", claims{"iss": "other"}),
		"audience":                    sign(t, key, "EdDSA", claims{"aud": nil}),
		"no user's name":              sign(t, key, "EdDSA", claims{"sub": nil}),
		`algorithm "none"`:            sign(t, key, "none", nil),
		`algorithm "HS256"`:           sign(t, key, "HS256", nil),
		"signature":                   sign(t, newKey(t), "EdDSA", nil),
		"wrong user name or password": {User: "ann", Password: "a.plain.password"},
	} {
		_, err := issuer.LogIn(login)
		require.ErrorContains(t, err, want)
		require.NotErrorIs(t, err, broker.ErrLoginUnavailable)
		require.NotContains(t, err.Error(), login.Password)
	}
}

func TestALoginExpiresWithItsTokenUnlessItMayOutlastIt(t *testing.T) {
	var published atomic.Pointer[ed25519.PrivateKey]
	published.Store(newKey(t))
	end := time.Now().Add(time.Hour).Unix()
	login := sign(t, published.Load(), "EdDSA", claims{"exp": end})
	account, err := issuerOf(t, &published, "mq").LogIn(login)
	require.NoError(t, err)
	require.Equal(t, end, account.Expires.Unix())
	account, err = issuerOf(t, &published, "mq", "oauth2.outlastExpiry").LogIn(login)
	require.NoError(t, err)
	require.Zero(t, account.Expires)
}

func TestAnotherServicesTokenLogsInOnlyByConsent(t *testing.T) {
	var published atomic.Pointer[ed25519.PrivateKey]
	published.Store(newKey(t))
	login := sign(t, published.Load(), "EdDSA", claims{"aud": "wiki"})
	_, err := issuerOf(t, &published, "mq").LogIn(login)
	require.ErrorContains(t, err, "audience")
	_, err = issuerOf(t, &published, token.AnyAudience).LogIn(login)
	require.NoError(t, err)
}

func TestKeysAreFetchedWhenNoneFits(t *testing.T) {
	var published atomic.Pointer[ed25519.PrivateKey]
	issuer, first, second := issuerOf(t, &published, "mq"), newKey(t), newKey(t)
	logIn := func(key *ed25519.PrivateKey) error {
		_, err := issuer.LogIn(sign(t, key, "EdDSA", nil))
		return err
	}
	require.ErrorIs(t, logIn(first), broker.ErrLoginUnavailable)
	for _, key := range []*ed25519.PrivateKey{first, second} {
		published.Store(key)
		// A login may still share the answer of the fetch before.
		require.Eventually(t, func() bool { return logIn(key) == nil }, time.Minute, time.Millisecond)
	}
}

func TestOptionsThatWouldOpenADoorAreRefused(t *testing.T) {
	for want, change := range map[string]map[string]string{
		`did you mean "oauth2.audience"`: {"oauth2.audiance": "mq"},
		"set oauth2.audience":            {"oauth2.audience": ""},
		"keep somebody out":              {"oauth2.networkConnectionGroups": "bridges"},
		"must be https://":               {"oauth2.jwksUrl": "http://issuer.invalid/keys"},
		"true or false":                  {"oauth2.outlastExpiry": "yes"},
		"needs oauth2.jwksUrl and":       {"oauth2.issuer": ""},
	} {
		options := map[string]string{"oauth2.jwksUrl": "https://127.0.0.1/keys", "oauth2.issuer": "shop", "oauth2.audience": "mq"}
		maps.Copy(options, change)
		_, err := token.FromModule(auth.Module{Options: options})
		require.ErrorContains(t, err, want)
	}
}
