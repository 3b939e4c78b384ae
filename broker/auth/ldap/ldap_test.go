package ldap_test

import (
	"maps"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/auth/ldap"
)

func TestMistakesInAModuleAreNamed(t *testing.T) {
	for want, change := range map[string]map[string]string{
		"":                                  {"connectionProtocol": "s", "debug": "true", "referral": "follow", "readTimeout": "5000", "initialContextFactory": "x"},
		`did you mean "roleSearchMatching"`: {"roleSerchMatching": "(member={0})"},
		"roleSearchMatching is missing":     {"roleName": "cn"},
		"must have {0} in it":               {"userSearchMatching": "(uid=ann)"},
		"is not valid":                      {"userSearchMatching": "(&(uid={0})"},
		"not a distinguished name":          {"userBase": "people"},
		"ldap://HOST":                       {"connectionURL": "ldap://ann:sample-1@127.0.0.1"},
		"simple or none":                    {"authentication": "GSSAPI"},
		"true or false":                     {"userSearchSubtree": "yes"},
		"connectionPassword is missing":     {"connectionPassword": ""},
	} {
		options := map[string]string{
			"connectionURL": "ldap://127.0.0.1", "connectionUsername": "cn=mq", "connectionPassword": "sample-1",
			"userBase": "ou=people", "userSearchMatching": "uid={0}",
		}
		maps.Copy(options, change)
		_, err := ldap.FromModule(auth.Module{Options: options})
		if want == "" {
			require.NoError(t, err)
			continue
		}
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "sample-1")
	}
}

func TestASilentServerIsGivenUp(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	address := silent.Addr().String()
	directory, err := ldap.New(ldap.Config{
		URLs: []string{"ldap://" + address, "ldaps://" + address}, Users: ldap.Search{Filter: "(uid={0})"}, Timeout: 20 * time.Millisecond,
	})
	require.NoError(t, err)
	_, err = directory.LogIn(broker.Credentials{User: "ann", Password: "p"})
	require.ErrorIs(t, err, broker.ErrLoginUnavailable)
	_, err = directory.LogIn(broker.Credentials{User: "ann"})
	require.ErrorIs(t, err, auth.ErrNoSuchLogin, "an empty password is never sent")
}
