package ldap

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	goldap "github.com/go-ldap/ldap/v3"

	"github.com/petrel/petrel/broker/auth"
)

type server struct {
	address, host string
	tls           bool
	// root is the DN to which the bases are relative.
	root string
}

func parseServer(text string) (server, error) {
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.User != nil || u.Scheme != "ldap" && u.Scheme != "ldaps" {
		return server{}, errors.New("a directory's URL is ldap://HOST[:PORT] or ldaps://HOST[:PORT]")
	}
	s := server{host: u.Hostname(), tls: u.Scheme == "ldaps", root: strings.TrimPrefix(u.Path, "/")}
	port := goldap.DefaultLdapPort
	if s.tls {
		port = goldap.DefaultLdapsPort
	}
	s.address = net.JoinHostPort(s.host, cmp.Or(u.Port(), port))
	return s, nil
}

func (s server) under(base string) string {
	if base == "" || s.root == "" {
		return base + s.root
	}
	return base + "," + s.root
}

// session is one connection to a server, for one user.
type session struct {
	server
	*Config
	conn *goldap.Conn
}

func (s server) ask(config *Config, name, password string) (auth.Account, error) {
	deadline := time.Now().Add(config.Timeout)
	socket, err := (&net.Dialer{Deadline: deadline}).Dial("tcp", s.address)
	if err != nil {
		return auth.Account{}, err
	}
	defer socket.Close()
	if err := socket.SetDeadline(deadline); err != nil {
		return auth.Account{}, err
	}
	if s.tls {
		secure := tls.Client(socket, &tls.Config{ServerName: s.host, RootCAs: config.Trusted})
		if err := secure.Handshake(); err != nil {
			return auth.Account{}, err
		}
		socket = secure
	}
	conn := goldap.NewConn(socket, s.tls)
	conn.Start()
	defer conn.Close()
	return session{s, config, conn}.ask(name, password)
}

func (s session) ask(name, password string) (auth.Account, error) {
	if err := s.bindToSearch(); err != nil {
		return auth.Account{}, err
	}
	users, err := s.search(s.Users, s.UserGroupAttribute, name, "")
	if err != nil {
		return auth.Account{}, err
	}
	if len(users) != 1 { // of several, any might be somebody else
		return auth.Account{}, auth.ErrNoSuchLogin
	}
	user := users[0]
	if password != "" {
		if err := s.checkPassword(user.DN, password); err != nil {
			return auth.Account{}, err
		}
	}
	groups, err := s.findGroups(user.DN, name)
	groups = append(groups, user.GetEqualFoldAttributeValues(s.UserGroupAttribute)...)
	slices.Sort(groups)
	return auth.Account{Name: name, Groups: slices.Compact(groups), Entry: strings.ToLower(user.DN)}, err
}

func (s session) bindToSearch() error {
	_, err := s.conn.SimpleBind(&goldap.SimpleBindRequest{Username: s.BindDN, Password: string(s.BindPassword), AllowEmptyPassword: true})
	if err != nil {
		return fmt.Errorf("bind as %q: %w", s.BindDN, err)
	}
	return nil
}

func (s session) checkPassword(dn, password string) error {
	err := s.conn.Bind(dn, password)
	// Servers differ in how they refuse an account that is locked, or has no password.
	if goldap.IsErrorAnyOf(err, goldap.LDAPResultInvalidCredentials, goldap.LDAPResultInappropriateAuthentication,
		goldap.LDAPResultUnwillingToPerform, goldap.LDAPResultConstraintViolation) {
		return auth.ErrNoSuchLogin
	}
	if err != nil {
		return fmt.Errorf("bind as %q: %w", dn, err)
	}
	return s.bindToSearch()
}

func (s session) findGroups(dn, name string) (groups []string, err error) {
	if s.GroupAttribute == "" {
		return nil, nil
	}
	pending, err := s.search(s.Groups, s.GroupAttribute, dn, name)
	seen := map[string]bool{}
	for err == nil && len(pending) > 0 {
		group := pending[0]
		pending = pending[1:]
		if seen[group.DN] {
			continue
		}
		seen[group.DN] = true
		groups = append(groups, group.GetEqualFoldAttributeValues(s.GroupAttribute)...)
		if s.ParentFilter != "" {
			var parents []*goldap.Entry
			parents, err = s.search(Search{s.Groups.Base, s.ParentFilter, s.Groups.Subtree}, s.GroupAttribute, group.DN, "")
			pending = append(pending, parents...)
		}
	}
	return groups, err
}

// search does not follow referrals, which would send the passwords to another server.
func (s session) search(what Search, attribute, first, second string) ([]*goldap.Entry, error) {
	const noAttributes = "1.1"
	request := &goldap.SearchRequest{
		BaseDN: s.under(what.Base), Scope: goldap.ScopeSingleLevel, DerefAliases: goldap.DerefAlways,
		Filter: what.filterFor(first, second), Attributes: []string{cmp.Or(attribute, noAttributes)},
	}
	if what.Subtree {
		request.Scope = goldap.ScopeWholeSubtree
	}
	result, err := s.conn.Search(request)
	if err != nil {
		return nil, fmt.Errorf("search %q: %w", request.BaseDN, err)
	}
	return result.Entries, nil
}
