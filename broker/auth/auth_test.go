package auth_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"
	"pgregory.net/rapid"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/auth"
)

var quiet = slog.New(slog.DiscardHandler)

func newRealm(t require.TestingT, config auth.Config) *auth.Realm {
	realm, err := auth.New(config)
	require.NoError(t, err)
	return realm
}

// login returns the name that the realm gives, or "" for a refusal.
func login(realm *auth.Realm, user, password string) string {
	who, err := realm.Authenticate(broker.Credentials{User: user, Password: password})
	if err != nil {
		return ""
	}
	return who.Name()
}

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func cheapHash(t testing.TB, password string) auth.Secret {
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	require.NoError(t, err)
	return auth.Secret(hash)
}

func TestEachFormOfPassword(t *testing.T) {
	// Jetty's own tool wrote the OBF: and MD5: forms.
	for stored, password := range map[string]string{
		"sample gull":                                      "sample gull",
		string(cheapHash(t, "sample-gull")):                "sample-gull",
		"OBF:1x8m1to41xtj1vns1jge1t331jcw1vna1xtz1toq1x88": "sample-gull",
		"OBF:1kfjU0n8pU0lhf1j9b1j5rU12loU0xh11kcv":         "gull,é7",
		"MD5:faa208892fe9c8ef8b4a63762c01db0b":             "sample-gull",
	} {
		t.Run(stored[:4], func(t *testing.T) {
			t.Parallel()
			realm := newRealm(t, auth.Config{Files: []auth.File{auth.UsersFile(write(t, "ann: "+stored+", staff"))}})
			assert.Empty(t, login(realm, "ann", password+"\x00"+password))
			assert.Equal(t, "ann", login(realm, "ann", password))
			assert.Empty(t, login(realm, "ann", ""))
			assert.Equal(t, stored == password, login(realm, "ann", stored) != "", "the stored form is no password")
			assert.Empty(t, login(realm, "", password))
		})
	}
}

func TestUsersThatCannotWorkAreRefused(t *testing.T) {
	for want, users := range map[string][]auth.User{
		"password is empty":    {{Name: "ann"}},
		"name is empty":        {{Password: "sample-1"}},
		"given twice":          {{Name: "ann", Password: "sample-1"}, {Name: "ann", Password: "sample-2"}},
		"hash is damaged":      {{Name: "ann", Password: "$2a$10$sample"}},
		"petrel passwd":        {{Name: "ann", Password: "CRYPT:sample"}},
		"a distinguished name": {{Name: "ann", Subject: "ann"}},
		"the same subject":     {{Name: "ann", Subject: "CN=a,O=b"}, {Name: "bob", Subject: "cn = a, o = b"}},
	} {
		_, err := auth.New(auth.Config{Users: users})
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "sample")
	}
}

func TestAnonymousIsOnlyForClientsWithoutAName(t *testing.T) {
	realm := newRealm(t, auth.Config{Users: []auth.User{{Name: "ann", Password: "a"}}, Anonymous: &auth.User{}})
	assert.Equal(t, "anonymous", login(realm, "", ""))
	assert.Empty(t, login(realm, "ann", "b"))
	assert.Empty(t, login(realm, "anonymous", ""))
}

// bcrypt allocates its tables, so a login that allocates less has computed no hash.
func TestHashIsComputedOnlyUntilThePasswordIsKnown(t *testing.T) {
	hash := cheapHash(t, "right")
	allocated := func(work func()) uint64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		work()
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	oneHash := allocated(func() { require.NoError(t, bcrypt.CompareHashAndPassword([]byte(hash), []byte("right"))) })
	realm := newRealm(t, auth.Config{Users: []auth.User{{Name: "ann", Password: hash}}})
	const clients = 100
	crowd := func(user, password, want string) {
		spent := allocated(func() {
			var all sync.WaitGroup
			for range clients {
				all.Go(func() { assert.Equal(t, want, login(realm, user, password)) })
			}
			all.Wait()
		})
		assert.Less(t, spent, oneHash*clients/2, "%s with %s", user, password)
	}
	crowd("stranger", "guess", "")
	crowd("ann", "right", "ann")
	crowd("ann", "guess", "")
}

func TestCertificateNamesTheUser(t *testing.T) {
	users := write(t, "till=CN=till 1,O=Shop\\\\, Ltd\nvans=/CN=van\\\\d+, O=Fleet/\nboss=CN=boss, O=Fleet")
	realm := newRealm(t, auth.Config{Files: []auth.File{auth.CertificateFiles(users, write(t, "mobile=vans"))}})
	present := func(name pkix.Name) broker.Identity {
		subject, err := asn1.Marshal(name.ToRDNSequence())
		require.NoError(t, err)
		who, _ := realm.Authenticate(broker.Credentials{Certificates: []*x509.Certificate{{RawSubject: subject}}})
		return who
	}
	assert.Equal(t, "till", present(pkix.Name{CommonName: "till 1", Organization: []string{"Shop, Ltd"}}).Name())
	assert.True(t, present(pkix.Name{CommonName: "van12", Organization: []string{"Fleet"}}).(*auth.Identity).InGroup("mobile"))
	assert.Nil(t, present(pkix.Name{CommonName: "van12", Organization: []string{"Fleeting"}}), "a pattern matches the whole subject")
	assert.Nil(t, present(pkix.Name{CommonName: "boss, O=Fleet"}), "a value cannot pass for two attributes")
	assert.Empty(t, login(realm, "boss", "CN=boss, O=Fleet"), "a subject is no password")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for name, text := range map[string]string{
		"plain":   "zoë=mot de passe\n",
		"Windows": "\uFEFFzoë = mot de passe  \r\n\r\n# note\r\n",
		"Latin-1": "! note\nzo\xeb:mot de \\\r\n   passe",
		"escaped": `zo\u00eb mot de passe`,
		"UTF-16":  "\xff\xfe" + strings.Join(strings.Split("zo\xeb=mot de passe", ""), "\x00") + "\x00",
	} {
		realm := newRealm(t, auth.Config{Files: []auth.File{auth.PropertiesFiles(write(t, text), write(t, "staff = ann , zoë\r\n"))}})
		who, err := realm.Authenticate(broker.Credentials{User: "zoë", Password: "mot de passe"})
		require.NoError(t, err, name)
		assert.True(t, who.(*auth.Identity).InGroup("staff"), name)
	}
}

func TestEditedFileAppliesToTheNextLogin(t *testing.T) {
	t.Parallel()
	path := write(t, "# The front desk \\\nann: old, \\\n  staff\r\nbob: b")
	realm := newRealm(t, auth.Config{Files: []auth.File{auth.UsersFile(path)}, Logger: quiet})

	require.NoError(t, auth.SetUser(path, "ann", "sample-new", nil))
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Regexp(t, `^# The front desk \\\nbob: b\nann: \$2a\$10\$\S+, staff\n$`, string(text))
	assert.Equal(t, "ann", login(realm, "ann", "sample-new"))
	assert.Empty(t, login(realm, "ann", "old"))

	require.NoError(t, auth.RemoveUser(path, "bob"))
	assert.Empty(t, login(realm, "bob", "b"))
	require.ErrorContains(t, auth.RemoveUser(path, "bob"), "no user")
	require.ErrorContains(t, auth.SetUser(path, "eve: x\nmallory", "p", nil), "cannot be a user")

	require.NoError(t, os.WriteFile(path, []byte("ann: $2a$broken"), 0o600))
	assert.Equal(t, "ann", login(realm, "ann", "sample-new"), "a damaged file leaves the users as they were")
}

func TestPasswordsDoNotPrint(t *testing.T) {
	config := auth.Config{Users: []auth.User{{Name: "ann", Password: "sample-skua"}}}
	encoded, err := json.Marshal(config.Users)
	require.NoError(t, err)
	assert.NotContains(t, fmt.Sprintf("%v %+v %#v %s", config, config, config, encoded), "skua")
}

func identityWith(t require.TestingT, permissions *auth.Permissions) broker.Identity {
	who, err := newRealm(t, auth.Config{Anonymous: &auth.User{Groups: []string{"a", "b"}}, Permissions: permissions}).Authenticate(broker.Credentials{})
	require.NoError(t, err)
	return who
}

func TestRulesAddUpAsTheirPatternsMatch(t *testing.T) {
	pattern := rapid.Custom(func(t *rapid.T) address.Address {
		segments := rapid.SliceOfN(rapid.SampledFrom([]string{"x", "y", "*"}), 0, 3).Draw(t, "segments")
		if len(segments) == 0 || rapid.Bool().Draw(t, "open") {
			segments = append(segments, ">")
		}
		return address.Address{Kind: rapid.SampledFrom([]address.Kind{address.KindQueue, address.KindTopic}).Draw(t, "kind"), Name: strings.Join(segments, ".")}
	})
	rapid.Check(t, func(t *rapid.T) {
		asked, permissions, want := pattern.Draw(t, "asked"), &auth.Permissions{}, false
		concrete := address.Address{Kind: asked.Kind, Name: strings.NewReplacer("*", "x", ">", "y").Replace(asked.Name)}
		wantRead := false
		for _, match := range rapid.SliceOfN(pattern, 0, 6).Draw(t, "rules") {
			group := rapid.SampledFrom([]string{"a", "b", "other", auth.Everyone}).Draw(t, "group")
			permissions.Rules = append(permissions.Rules, auth.Rule{Match: match, Grant: auth.Grant{Read: []string{group}, Admin: []string{group}, Write: []string{"other"}}})
			want = want || group != "other" && match.Matches(asked)
			wantRead = wantRead || group != "other" && match.Matches(concrete)
		}
		who := identityWith(t, permissions)
		require.Equal(t, want, who.May(broker.OperationAdmin, asked))
		require.Equal(t, wantRead, who.May(broker.OperationRead, concrete))
		require.False(t, who.May(broker.OperationWrite, concrete))
	})
}

func TestTemporaryDestinationsHaveTheirOwnGrant(t *testing.T) {
	temporary := address.Address{Kind: address.KindTempQueue, Name: "ID:1"}
	assert.True(t, identityWith(t, &auth.Permissions{}).May(broker.OperationAdmin, temporary))
	limited := identityWith(t, &auth.Permissions{
		Rules:     []auth.Rule{{Match: address.Queue(">"), Grant: auth.Grant{Admin: []string{"a"}}}},
		Temporary: &auth.Grant{Write: []string{"a"}},
	})
	assert.True(t, limited.May(broker.OperationWrite, temporary))
	assert.False(t, limited.May(broker.OperationAdmin, temporary))
}

func amongManyRules(t require.TestingT) func() {
	permissions := &auth.Permissions{}
	for i := range 10_000 {
		permissions.Rules = append(permissions.Rules, auth.Rule{Match: address.Queue(fmt.Sprintf("shop%d.*.>", i)), Grant: auth.Grant{Write: []string{"b"}}})
	}
	who := identityWith(t, permissions)
	return func() {
		if !who.May(broker.OperationWrite, address.Queue("shop9999.orders.new")) {
			t.FailNow()
		}
	}
}

func TestMayAllocatesNothing(t *testing.T) {
	assert.Zero(t, testing.AllocsPerRun(100, amongManyRules(t)))
}

func BenchmarkMay(b *testing.B) {
	for may := amongManyRules(b); b.Loop(); {
		may()
	}
}

func BenchmarkLoginWithHash(b *testing.B) {
	realm := newRealm(b, auth.Config{Users: []auth.User{{Name: "ann", Password: cheapHash(b, "right")}}})
	for b.Loop() {
		require.Equal(b, "ann", login(realm, "ann", "right"))
	}
}
