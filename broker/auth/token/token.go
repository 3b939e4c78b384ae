// Package token takes a signed JSON Web Token as a password, as ActiveMQ's OAuth2LoginModule does.
package token

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/internal/javaprops"
)

const maxToken = 64 << 10

// AnyAudience, as the Audience, accepts the tokens that the issuer made for other services too.
const AnyAudience = "*"

// algorithms are those with a public key. With a shared secret, whoever can check a token could make one.
var algorithms = []string{oidc.RS256, oidc.RS384, oidc.RS512, oidc.PS256, oidc.PS384, oidc.PS512, oidc.ES256, oidc.ES384, oidc.ES512, oidc.EdDSA}

// Config says whose tokens are accepted, and where they name a user and its groups.
type Config struct {
	// KeysURL has the issuer's JSON Web Key Set. It is https, or http on loopback.
	KeysURL string
	// Trusted holds the authorities of that server's certificate. Nil is the system's.
	Trusted *x509.CertPool
	// Issuer must equal a token's iss, and Audience must be in its aud, unless it is [AnyAudience].
	Issuer, Audience string
	// NameClaim and GroupsClaim default to "sub" and "groups". Dots lead into nested
	// objects. The groups are a list, or text with commas.
	NameClaim, GroupsClaim string
	// OutlastExpiry leaves a connection open when its token expires, as ActiveMQ does.
	OutlastExpiry bool
}

// Issuer is an [auth.Directory]. Goroutines may share it.
type Issuer struct {
	config Config
	keys   *keys
}

// New checks the configuration. The keys are fetched for the first token.
func New(config Config) (*Issuer, error) {
	config.NameClaim, config.GroupsClaim = cmp.Or(config.NameClaim, "sub"), cmp.Or(config.GroupsClaim, "groups")
	if config.Issuer == "" {
		return nil, errors.New("the tokens' issuer is missing")
	}
	if config.Audience == "" {
		return nil, fmt.Errorf("the tokens' audience is missing, so a token for any other service would log in; "+
			"set oauth2.audience to the aud of the broker's tokens, or to %q to accept them all", AnyAudience)
	}
	u, err := url.Parse(config.KeysURL)
	if err != nil || !isSecure(u) {
		return nil, errInsecure
	}
	return &Issuer{config, newKeys(config.KeysURL, config.Trusted)}, nil
}

// FromModule makes an issuer from the options of ActiveMQ's OAuth2LoginModule.
func FromModule(module auth.Module) (auth.Directory, error) {
	const keysURL, issuer, audience, name, groups = "oauth2.jwksUrl", "oauth2.issuer", "oauth2.audience", "oauth2.usernameClaim", "oauth2.groupsClaim"
	const outlast = "oauth2.outlastExpiry" // Petrel's own
	known, options := []string{keysURL, issuer, audience, name, groups, outlast, "debug"}, module.Options
	if err := module.RefuseMisspelt(known...); err != nil {
		return nil, err
	}
	for _, option := range slices.Sorted(maps.Keys(options)) {
		if !slices.Contains(known, option) {
			return nil, fmt.Errorf("%s is not supported, and may be meant to keep somebody out", option)
		}
	}
	if options[keysURL] == "" || options[issuer] == "" {
		return nil, fmt.Errorf("it needs %s and %s", keysURL, issuer)
	}
	outlasts := strings.ToLower(cmp.Or(options[outlast], "false"))
	if outlasts != "true" && outlasts != "false" {
		return nil, fmt.Errorf("%s must be true or false", outlast)
	}
	directory, err := New(Config{options[keysURL], module.Trusted, options[issuer], options[audience], options[name], options[groups], outlasts == "true"})
	if err != nil {
		return nil, err
	}
	return directory, nil
}

// Source names all that decides whether a token is accepted and what it says.
func (i *Issuer) Source() string {
	return fmt.Sprintf("tokens of %s (audience %q, claims %s and %s)", i.config.Issuer, i.config.Audience, i.config.NameClaim, i.config.GroupsClaim)
}

// LogIn takes the user's name from the token, whatever name the client gives.
func (i *Issuer) LogIn(login broker.Credentials) (auth.Account, error) {
	text := strings.TrimSpace(login.Password)
	if len(text) > maxToken || strings.Count(text, ".") != 2 || !strings.HasPrefix(text, "ey") { // `{"` or `{ ` in Base64
		return auth.Account{}, auth.ErrNoSuchLogin
	}
	check := &signatureCheck{keys: i.keys.current()}
	rules := &oidc.Config{ClientID: i.config.Audience, SkipClientIDCheck: i.config.Audience == AnyAudience, SupportedSigningAlgs: algorithms}
	token, err := oidc.NewVerifier(i.config.Issuer, check, rules).Verify(context.Background(), text)
	if check.outage != nil {
		return auth.Account{}, fmt.Errorf("%w: %w", broker.ErrLoginUnavailable, check.outage)
	}
	var claims map[string]any
	if err == nil {
		err = token.Claims(&claims)
	}
	if err != nil {
		return auth.Account{}, fmt.Errorf("the token is refused: %.200s", strings.ReplaceAll(err.Error(), "oidc: ", ""))
	}
	name, _ := claim(claims, i.config.NameClaim).(string)
	if name == "" {
		return auth.Account{}, fmt.Errorf("the token is refused: it has no user's name in %q", i.config.NameClaim)
	}
	account := auth.Account{Name: name, Groups: groupsIn(claim(claims, i.config.GroupsClaim))}
	if !i.config.OutlastExpiry {
		account.Expires = token.Expiry
	}
	return account, nil
}

// claim tries the whole name first, since one such as "https://shop.example/roles" has dots of its own.
func claim(claims map[string]any, name string) any {
	first, rest, nested := strings.Cut(name, ".")
	if value, ok := claims[name]; ok || !nested {
		return value
	}
	inner, _ := claims[first].(map[string]any)
	return claim(inner, rest)
}

func groupsIn(claim any) (groups []string) {
	switch value := claim.(type) {
	case string:
		return javaprops.List(value)
	case []any:
		for _, item := range value {
			if group, ok := item.(string); ok {
				groups = append(groups, strings.TrimSpace(group))
			}
		}
	}
	return groups
}
