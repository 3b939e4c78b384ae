package peer

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Only the broker's account may search, and an empty password is an anonymous bind that succeeds.
const slapdConfig = `include /etc/ldap/schema/core.schema
allow bind_anon_dn
TLSCertificateFile %s
TLSCertificateKeyFile %s
database ldif
suffix "o=shop"
directory %s
access to attrs=userPassword by * auth
access to * by dn="cn=mq,o=shop" read
`

// ann is in tills, which is in staff, which is in tills again. bob's group is an attribute of his own.
func directoryEntries() string {
	person := func(name, under, more string) string {
		return fmt.Sprintf("dn: cn=%s,%s\nobjectClass: person\ncn: %[1]s\nsn: %[1]s\nuserPassword: sample-%[1]s\n%[3]s\n", name, under, more)
	}
	unit := func(name string) string {
		return fmt.Sprintf("dn: ou=%s,o=shop\nobjectClass: organizationalUnit\nou: %[1]s\n\n", name)
	}
	group := func(name string, members ...string) string {
		return fmt.Sprintf("dn: cn=%s,ou=groups,o=shop\nobjectClass: groupOfNames\ncn: %[1]s\nmember: %s\n\n", name, strings.Join(members, "\nmember: "))
	}
	const people = "ou=people,o=shop"
	return "dn: o=shop\nobjectClass: organization\no: shop\n\n" + unit("people") + unit("groups") + person("mq", "o=shop", "") +
		person("ann", people, "") + person("bob", people, "description: staff\n") + person("eve (temp)", people, "") +
		group("tills", "cn=ann,"+people, "cn=staff,ou=groups,o=shop") + group("staff", "cn=tills,ou=groups,o=shop")
}

// Directory starts slapd on ldaps:// with a certificate and its key, and returns where it keeps its entries.
// The password of each of its users is the name after "sample-".
func Directory(t testing.TB, certFile, keyFile string) (server *Process, url, data string) {
	const slapd = "/usr/sbin/slapd"
	Program(t, slapd)
	config, address := filepath.Join(t.TempDir(), "slapd.conf"), Address(FreePort(t))
	data = t.TempDir()
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, slapdConfig, certFile, keyFile, data), 0o600))
	fill := exec.Command(slapd, "-T", "add", "-f", config)
	fill.Stdin = strings.NewReader(directoryEntries())
	output, err := fill.CombinedOutput()
	require.NoError(t, err, string(output))
	return Start(t, []string{address}, slapd, "-d", "0", "-f", config, "-h", "ldaps://"+address), "ldaps://" + address, data
}

// Issuer returns the URL of an issuer's keys, and a function that makes its tokens.
func Issuer(t testing.TB) (url string, issue func(user string, life time.Duration) string) {
	encode := base64.RawURLEncoding.EncodeToString
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys":[{"kty":"RSA","kid":"1","e":"AQAB","n":%q}]}`, encode(key.N.Bytes()))
	}))
	t.Cleanup(server.Close)
	return server.URL, func(user string, life time.Duration) string {
		claims := fmt.Appendf(nil, `{"iss":"shop","aud":"mq","sub":%q,"groups":["staff"],"exp":%d}`, user, time.Now().Add(life).Unix())
		text := encode([]byte(`{"alg":"RS256","kid":"1"}`)) + "." + encode(claims)
		digest := sha256.Sum256([]byte(text))
		signature, err := rsa.SignPKCS1v15(nil, key, crypto.SHA256, digest[:])
		require.NoError(t, err)
		return text + "." + encode(signature)
	}
}

// LoginConfig returns a login.config for a [Directory] and an [Issuer]. The first LDAP server that it names is down.
func LoginConfig(t testing.TB, directoryURL, keysURL string) string {
	return fmt.Sprintf(loginConfig, Address(FreePort(t))+"/o=shop", directoryURL, keysURL)
}

const loginConfig = `activemq-domain {
  org.apache.activemq.jaas.LDAPLoginModule sufficient
    initialContextFactory=com.sun.jndi.ldap.LdapCtxFactory connectionURL="ldaps://%s %s/o=shop" authentication=simple
    connectionUsername="cn=mq,o=shop" connectionPassword="sample-mq"
    userBase="ou=people" userSearchMatching="(cn={0})" userRoleName=description
    roleBase="ou=groups" roleName=cn roleSearchMatching="(member={0})" expandRoles=true expandRolesMatching="(member={0})";
  org.apache.activemq.jaas.OAuth2LoginModule sufficient oauth2.jwksUrl="%s" oauth2.issuer=shop oauth2.audience=mq;
};`
