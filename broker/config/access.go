package config

import (
	"cmp"

	"github.com/petrel/petrel/broker/auth"
)

// access is what the security plugins add up to.
type access struct {
	auth.Config
	login, permissions *node
}

func (a *access) readLogin(n *node) {
	if a.login != nil {
		n.dismiss(Refused, "ActiveMQ makes a client pass every authentication plugin, and Petrel has one; use one plugin")
		return
	}
	a.login = n
	switch n.kind {
	case "simpleAuthenticationPlugin":
		a.readUsers(n)
		return
	case "jaasDualAuthenticationPlugin":
		n.refuseFor(n.loader.readJAAS(&a.Config, cmp.Or(n.text("sslConfiguration"), "activemq-ssl-domain")))
	}
	n.refuseFor(n.loader.readJAAS(&a.Config, cmp.Or(n.text("configuration"), "activemq-domain")))
	n.pass(NotNeeded, "login.config is beside this file, or where java.security.auth.login.config says", "discoverLoginConfig")
	if a.Anonymous != nil {
		n.mark(Different, "a client that gives no name is the guest; a wrong password is refused")
	}
}

func (a *access) readUsers(n *node) {
	anonymous := auth.User{Name: cmp.Or(n.text("anonymousUser"), "anonymous"), Groups: n.list("anonymousGroup")}
	if anonymous.Groups == nil {
		anonymous.Groups = []string{"anonymous"}
	}
	if n.flag("anonymousAccessAllowed", false) {
		a.Anonymous = &anonymous
	}
	places := map[string]int{}
	for _, entry := range n.all("users", "authenticationUser") {
		user := auth.User{Name: entry.required("username"), Password: auth.Secret(entry.secret("password")), Groups: entry.list("groups")}
		if user.Name == "" || entry.about("password").Status == Refused {
			continue
		}
		if _, err := auth.New(auth.Config{Users: []auth.User{user}}); err != nil {
			entry.refuseFor(err)
		} else if i, again := places[user.Name]; again {
			a.Users[i] = user
			entry.mark(Applied, "as in ActiveMQ, it replaces the earlier user of this name")
		} else {
			places[user.Name], a.Users = len(a.Users), append(a.Users, user)
		}
	}
	n.pass(Refused, "list the users as <authenticationUser> elements", "userPasswords userGroups")
}

func (a *access) readPermissions(n *node) {
	if a.permissions != nil {
		n.dismiss(Refused, "ActiveMQ makes a client pass every authorization plugin, and Petrel has one; use one plugin")
		return
	}
	a.permissions, a.Permissions = n, &auth.Permissions{}
	rules := n.object("map")
	switch {
	case rules == nil:
		n.refuse("it needs a <map>")
		return
	case rules.kind != "authorizationMap":
		rules.dismiss(Refused, "permissions come only from an <authorizationMap>, and not from LDAP or a Java class")
		return
	}
	rules.pass(NotNeeded, "groups are matched by name", "groupClass")
	rules.pass(NotNeeded, "as in ActiveMQ, what no entry grants is forbidden", "defaultEntry")
	for _, entry := range rules.all("authorizationEntries", "authorizationEntry") {
		match, ok := entry.requiredPattern()
		if grant := readGrant(entry); match.IsTemporary() {
			entry.mark(NotNeeded, "as in ActiveMQ, only tempDestinationAuthorizationEntry is for temporary destinations")
		} else if ok {
			a.Permissions.Rules = append(a.Permissions.Rules, auth.Rule{Match: match, Grant: grant})
		}
	}
	if entry := rules.one("tempDestinationAuthorizationEntry", "tempDestinationAuthorizationEntry"); entry != nil {
		a.Permissions.Temporary = new(readGrant(entry))
		entry.pass(NotNeeded, "it is for all temporary destinations", "queue topic tempQueue tempTopic")
	}
}

func readGrant(n *node) auth.Grant {
	n.pass(NotNeeded, "groups are matched by name", "groupClass")
	return auth.Grant{Read: n.list("read"), Write: n.list("write"), Admin: n.list("admin"), Monitor: n.list("monitor")}
}

func (l *loader) applyAccess(root *node, a access) {
	a.Files, a.Logger = append(a.Files, l.options.Users...), l.options.Logger
	if a.login == nil && a.Files == nil {
		if a.permissions != nil {
			a.permissions.refuse("there are permissions and no users; add an authentication plugin, or --users")
		}
		return
	}
	if a.login != nil && a.permissions == nil && a.login.Note == "" {
		a.login.mark(Applied, "there is no authorizationPlugin, so whoever logs in may do everything")
	}
	for _, file := range a.Files {
		l.track(file.Paths...)
	}
	realm, err := auth.New(a.Config)
	if err != nil {
		cmp.Or(a.login, root).refuseFor(err)
		realm, _ = auth.New(auth.Config{}) // so that the ports are not refused as well
	}
	l.file.Realm, l.file.Broker.Authenticate = realm, realm.Authenticate
}
