package transport

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/petrel/petrel/internal/keystore"
	"github.com/petrel/petrel/internal/uri"
)

// ServerTLS is what a broker gives all its TLS ports. A port's own options
// take precedence.
type ServerTLS struct {
	// Base may be nil.
	Base  *tls.Config
	Files keystore.Files
	// Log hears of reloads; nil means slog.Default().
	Log *slog.Logger
}

// ErrNoKey is the error for a TLS port that was given no key.
var ErrNoKey = errors.New("a TLS port needs a key: give --tls-cert and --tls-key, an <sslContext> in activemq.xml, " +
	"the keyStore and keyStorePassword options, or broker.Config.TLS")

func newServerKeys(options *uri.Options, shared *ServerTLS) (*serverKeys, error) {
	shared = cmp.Or(shared, &ServerTLS{})
	base, files := readTLSOptions(options, "transport.", shared.Base, shared.Files)
	var need, want, verifyHost bool
	for _, prefix := range []string{"", "transport."} {
		options.Bool(prefix+"needClientAuth", &need)
		options.Bool(prefix+"wantClientAuth", &want)
		if options.Bool(prefix+"verifyHostName", &verifyHost) && verifyHost {
			options.Reject(prefix+"verifyHostName", "a client's certificate is not matched with its host name")
		}
	}
	if need {
		base.ClientAuth = tls.RequireAndVerifyClientCert
	} else if want {
		base.ClientAuth = tls.VerifyClientCertIfGiven
	}
	if (need || want) && files.TrustStore == "" && base.ClientCAs == nil {
		// crypto/tls would admit any certificate from a public authority.
		return nil, errors.New("client certificates need a trustStore that says whose to accept")
	}
	if files == (keystore.Files{}) && base.GetConfigForClient != nil {
		if need || want { // what it returns replaces base whole
			return nil, errors.New("a tls.Config with GetConfigForClient must ask for client certificates itself")
		}
		return &serverKeys{base: base}, nil
	}
	if files.KeyStore == "" && files.KeyFile == "" && len(base.Certificates) == 0 && base.GetCertificate == nil {
		return nil, ErrNoKey
	}
	reloader, err := keystore.NewReloader(files, cmp.Or(shared.Log, slog.Default()))
	if err != nil {
		return nil, err
	}
	return &serverKeys{base: base, files: reloader}, nil
}

// serverKeys gives connections one shared configuration until the files change.
type serverKeys struct {
	base *tls.Config
	// files is nil if base has its own GetConfigForClient.
	files *keystore.Reloader

	mu      sync.Mutex
	loaded  keystore.Material
	current *tls.Config
}

func (k *serverKeys) forListener() *tls.Config {
	if k.files == nil {
		return k.base
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return k.config(), nil }}
}

func (k *serverKeys) config() *tls.Config {
	if k.files == nil {
		return k.base
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if material := k.files.Current(); k.current == nil || material != k.loaded {
		k.loaded, k.current = material, k.base.Clone()
		if material.Certificate != nil {
			k.current.Certificates, k.current.GetCertificate = []tls.Certificate{*material.Certificate}, nil
		}
		k.current.ClientCAs = cmp.Or(material.Trusted, k.base.ClientCAs)
	}
	return k.current
}

// ClientTLS returns a client's settings for NewDialer. Its key is read again
// when the files change.
func ClientTLS(files keystore.Files) (*tls.Config, error) {
	reloader, err := keystore.NewReloader(files, slog.Default())
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		RootCAs: reloader.Current().Trusted,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return cmp.Or(reloader.Current().Certificate, &tls.Certificate{}), nil
		},
	}, nil
}

type clientTLS struct {
	base       *tls.Config
	files      *keystore.Reloader
	verifyHost bool
}

func newClientTLS(host string, options *uri.Options, given *tls.Config) (*clientTLS, error) {
	base, files := readTLSOptions(options, "socket.", given, keystore.Files{})
	c := &clientTLS{base: base, verifyHost: true}
	base.ServerName = cmp.Or(base.ServerName, host)
	options.String("serverName", &base.ServerName)
	options.Bool("verifyHostName", &c.verifyHost)
	options.Bool("socket.verifyHostName", &c.verifyHost)
	var err error
	c.files, err = keystore.NewReloader(files, slog.Default())
	return c, err
}

func (c *clientTLS) config() *tls.Config {
	config, material := c.base.Clone(), c.files.Current()
	if material.Certificate != nil {
		config.Certificates, config.GetClientCertificate = []tls.Certificate{*material.Certificate}, nil
	}
	config.RootCAs = cmp.Or(material.Trusted, config.RootCAs)
	if !c.verifyHost && !config.InsecureSkipVerify {
		// crypto/tls cannot skip the name alone, so the chain is checked here.
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(state tls.ConnectionState) error {
			verify := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, certificate := range state.PeerCertificates[1:] {
				verify.Intermediates.AddCert(certificate)
			}
			if _, err := state.PeerCertificates[0].Verify(verify); err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
			}
			if c.base.VerifyConnection != nil {
				return c.base.VerifyConnection(state)
			}
			return nil
		}
	}
	return config
}

// readTLSOptions applies the options that both sides have to copies of the
// given settings.
func readTLSOptions(options *uri.Options, prefix string, given *tls.Config, files keystore.Files) (*tls.Config, keystore.Files) {
	config := cmp.Or(given, &tls.Config{}).Clone()
	config.MinVersion = max(config.MinVersion, tls.VersionTLS12)
	for _, p := range []string{"", prefix} {
		if options.String(p+"keyStore", &files.KeyStore) {
			files.KeyFile, files.KeyAlias = "", ""
		}
		options.String(p+"keyFile", &files.KeyFile)
		options.String(p+"keyStorePassword", &files.KeyStorePassword)
		options.String(p+"keyStoreKeyPassword", &files.KeyPassword)
		options.String(p+"keyAlias", &files.KeyAlias)
		options.String(p+"trustStore", &files.TrustStore)
		options.String(p+"trustStorePassword", &files.TrustStorePassword)
		options.Ignore("the format is told from the file's content", p+"keyStoreType", p+"trustStoreType")
		readVersions(options, p+"enabledProtocols", config)
		readCipherSuites(options, p+"enabledCipherSuites", config)
	}
	return config, files
}

func readVersions(options *uri.Options, option string, config *tls.Config) {
	var names []string
	if !options.List(option, &names) {
		return
	}
	var versions []uint16
	for _, name := range names {
		switch strings.ToLower(name) {
		case "tlsv1.2":
			versions = append(versions, tls.VersionTLS12)
		case "tlsv1.3":
			versions = append(versions, tls.VersionTLS13)
		case "tlsv1", "tlsv1.1", "sslv3", "sslv2hello":
			options.Note(option, name+" stays off; the oldest version spoken is TLSv1.2")
		default:
			options.Reject(option, fmt.Sprintf("unknown version %q", name))
		}
	}
	if len(versions) == 0 {
		options.Reject(option, "must include TLSv1.2 or TLSv1.3")
		return
	}
	config.MinVersion, config.MaxVersion = slices.Min(versions), slices.Max(versions)
}

func readCipherSuites(options *uri.Options, option string, config *tls.Config) {
	var names []string
	if !options.List(option, &names) {
		return
	}
	secure, tls13 := tls.CipherSuites(), false
	config.CipherSuites = nil
	for _, name := range names {
		switch i := slices.IndexFunc(secure, func(s *tls.CipherSuite) bool { return s.Name == name }); {
		case i < 0:
			options.Note(option, name+" stays off; it is weak or unknown")
		case slices.Contains(secure[i].SupportedVersions, tls.VersionTLS13):
			tls13 = true
		default:
			config.CipherSuites = append(config.CipherSuites, secure[i].ID)
		}
	}
	switch {
	case !tls13 && config.CipherSuites == nil:
		options.Reject(option, "names no secure cipher suite")
	case !tls13:
		config.MaxVersion = tls.VersionTLS12
	default:
		options.Note(option, "the suites of TLSv1.3 are all on, or all off")
		if config.CipherSuites == nil {
			config.MinVersion = tls.VersionTLS13
		}
	}
}

// explainHandshake adds the usual remedy to a client's TLS failure.
func explainHandshake(err error) error {
	if _, is := errors.AsType[tls.RecordHeaderError](err); is {
		return fmt.Errorf("the port does not speak TLS: %w", err)
	}
	if _, is := errors.AsType[x509.UnknownAuthorityError](err); is {
		return fmt.Errorf("%w (name the broker's certificate or its issuer with the trustStore option)", err)
	}
	if _, is := errors.AsType[x509.HostnameError](err); is {
		return fmt.Errorf("%w (see the serverName and verifyHostName options)", err)
	}
	return err
}

// PeerCertificates returns the verified chain that the other end of conn
// presented, its own certificate first, or nil.
func PeerCertificates(conn net.Conn) []*x509.Certificate {
	if secure, ok := conn.(interface{ ConnectionState() tls.ConnectionState }); ok {
		if chains := secure.ConnectionState().VerifiedChains; len(chains) > 0 {
			return chains[0]
		}
	}
	return nil
}

// Abort closes conn at once. Close, under TLS, may wait to send a farewell.
func Abort(conn net.Conn) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	conn.Close()
}
