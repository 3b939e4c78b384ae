package sqlstore

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Dialect is a kind of database server.
type Dialect string

// The dialects.
const (
	MySQL      Dialect = "mysql" // and MariaDB
	PostgreSQL Dialect = "postgresql"
)

// TLSMode says how a connection is protected. The values are PostgreSQL's sslmode.
type TLSMode string

// The modes. Only the last two check who is at the other end.
const (
	TLSDisable    TLSMode = "disable"
	TLSPrefer     TLSMode = "prefer"
	TLSRequire    TLSMode = "require"
	TLSVerifyCA   TLSMode = "verify-ca"
	TLSVerifyFull TLSMode = "verify-full"
)

// Database says where a database is and how to log in. Printing one hides the login.
type Database struct {
	Dialect Dialect
	// Host and Port default to localhost and the dialect's usual port.
	Host string
	Port int
	// Name is the database's name.
	Name           string
	User, Password string
	// Schema is PostgreSQL's search path.
	Schema string
	// TLS defaults to TLSPrefer.
	TLS TLSMode
	// CAFile, CertFile and KeyFile are PEM: the authorities to trust in place of
	// the system's, and the broker's own certificate.
	CAFile, CertFile, KeyFile string
	// ConnectTimeout defaults to 10 s.
	ConnectTimeout time.Duration
}

func (d Database) withDefaults() Database {
	d.Host = cmp.Or(d.Host, "localhost")
	d.Port = cmp.Or(d.Port, map[Dialect]int{MySQL: 3306, PostgreSQL: 5432}[d.Dialect])
	d.TLS = cmp.Or(d.TLS, TLSPrefer)
	d.ConnectTimeout = cmp.Or(d.ConnectTimeout, 10*time.Second)
	return d
}

func (d Database) address() string { return net.JoinHostPort(d.Host, strconv.Itoa(d.Port)) }

func (d Database) String() string {
	return fmt.Sprintf("%s://%s/%s", d.Dialect, d.withDefaults().address(), d.Name)
}

// GoString hides the login from the %#v verb too.
func (d Database) GoString() string { return d.String() }

var dialectOfScheme = map[string]Dialect{"mysql": MySQL, "mariadb": MySQL, "postgresql": PostgreSQL, "postgres": PostgreSQL}

// ParseURL reads a JDBC URL for MySQL, MariaDB or PostgreSQL, with or without
// its "jdbc:". The notes name the parameters that only a Java driver has. One
// that bears on security and cannot be honoured is an error.
func ParseURL(text string) (d Database, notes []string, err error) {
	text = strings.TrimSpace(text)
	if len(text) > 5 && strings.EqualFold(text[:5], "jdbc:") {
		text = text[5:]
	}
	// No error quotes the URL, since any part of a malformed one may be a password.
	scheme, rest, _ := strings.Cut(text, ":")
	d.Dialect = dialectOfScheme[strings.ToLower(scheme)]
	if d.Dialect == "" {
		return d, nil, errors.New("the database URL must start with jdbc:mysql, jdbc:mariadb or jdbc:postgresql")
	}
	location, query, _ := strings.Cut(rest, "?")
	if !strings.HasPrefix(location, "//") && !strings.Contains(location, "://") {
		location = "///" + strings.TrimPrefix(location, "/") // jdbc:postgresql:name
	}
	if hosts := location[strings.LastIndex(location, "@")+1:]; strings.Contains(hosts, ",") || !strings.HasPrefix(location, "//") {
		return d, nil, errors.New("the database URL must name one host: give the address that always leads to the primary")
	}
	u, err := url.Parse("jdbc:" + location)
	if err != nil {
		return d, nil, errors.New("the database URL is not of the form //host:port/name (percent-encode a password in it)")
	}
	d.Host, d.Name, d.User = u.Hostname(), strings.TrimPrefix(u.Path, "/"), u.User.Username()
	d.Password, _ = u.User.Password()
	d.Port, err = strconv.Atoi(cmp.Or(u.Port(), "0"))
	if err != nil || d.Port > 65535 {
		return d, nil, errors.New("the database URL's port is out of range")
	}
	p := parameters{Database: &d, switches: map[string]bool{}}
	for pair := range strings.SplitSeq(query, "&") {
		name, value, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(pair), "amp;"), "=")
		if decoded, err := url.QueryUnescape(value); err == nil {
			value = decoded
		}
		if err := p.set(name, value); err != nil {
			return d, nil, fmt.Errorf("the database URL's parameter %q: %w", name, err)
		}
	}
	if d.Name == "" {
		return d, nil, errors.New("the database URL names no database")
	}
	d.TLS = cmp.Or(d.TLS, p.tlsFromSwitches())
	return d, p.notes, nil
}

type parameters struct {
	*Database
	switches map[string]bool
	notes    []string
}

// tlsModes has the spellings of pgJDBC, Connector/J and MariaDB's driver.
var tlsModes = map[string]TLSMode{
	"disable": TLSDisable, "disabled": TLSDisable, "allow": TLSPrefer, "prefer": TLSPrefer, "preferred": TLSPrefer,
	"require": TLSRequire, "required": TLSRequire, "trust": TLSRequire,
	"verify-ca": TLSVerifyCA, "verify_ca": TLSVerifyCA, "verify-full": TLSVerifyFull, "verify_identity": TLSVerifyFull,
}

var securityParameter = regexp.MustCompile(`ssl|tls|keystore|truststore|gss|kerberos|channelbinding|socketfactory|localsocket`)

func (p *parameters) set(name, value string) (err error) {
	key := strings.ToLower(name)
	if field := map[string]*string{
		"user": &p.User, "password": &p.Password, "currentschema": &p.Schema,
		"sslrootcert": &p.CAFile, "serversslcert": &p.CAFile, "sslcert": &p.CertFile, "sslkey": &p.KeyFile,
	}[key]; field != nil {
		*field = value
		return nil
	}
	switch key {
	case "":
	case "sslmode":
		p.TLS = tlsModes[strings.ToLower(value)]
		if p.TLS == "" {
			return errors.New("it must be disable, prefer, require, verify-ca or verify-full")
		}
	case "ssl", "usessl", "requiressl", "verifyservercertificate", "trustservercertificate":
		p.switches[key], err = strconv.ParseBool(cmp.Or(value, "true"))
	case "connecttimeout":
		unit := map[Dialect]time.Duration{MySQL: time.Millisecond, PostgreSQL: time.Second}[p.Dialect]
		var n uint64
		n, err = strconv.ParseUint(value, 10, 31)
		p.ConnectTimeout = time.Duration(n) * unit
	default:
		if securityParameter.MatchString(key) {
			return errors.New("it cannot be honoured; use sslmode, with sslrootcert, sslcert and sslkey as PEM files")
		}
		p.notes = append(p.notes, fmt.Sprintf("the database URL's parameter %q is for a Java driver, and has no effect", name))
	}
	return err
}

// tlsFromSwitches reads the older parameters. Where the Java drivers differ on
// what one means, it takes the safer meaning.
func (p *parameters) tlsFromSwitches() TLSMode {
	is := func(key string, want bool) bool { value, given := p.switches[key]; return given && value == want }
	switch {
	case is("ssl", false) || is("usessl", false):
		return TLSDisable
	case !is("ssl", true) && !is("usessl", true) && !is("requiressl", true) && !is("verifyservercertificate", true):
		return ""
	case is("verifyservercertificate", false) || is("trustservercertificate", true):
		return TLSRequire
	case is("verifyservercertificate", true):
		return TLSVerifyCA
	default:
		return TLSVerifyFull
	}
}
