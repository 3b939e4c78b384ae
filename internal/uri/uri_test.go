package uri_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/uri"
)

func parse(t *testing.T, text string) uri.URI {
	t.Helper()
	u, err := uri.Parse(text)
	require.NoError(t, err)
	return u
}

func TestFormsThatUsersWrite(t *testing.T) {
	for text, want := range map[string]string{
		" TCP://host:61616\r\n":                          "tcp://host:61616",
		"stomp+nio+ssl://[::1]:1?a=1&&b=x%26y":           "stomp+nio+ssl://[::1]:1?a=1&b=x%26y",
		"tcp://[::1]":                                    "tcp://[::1]",
		"vm://":                                          "vm://",
		"https://proxy/petrel/":                          "https://proxy/petrel/",
		"failover:(tcp://a:1?x=1, tcp://b:2,)?y=2":       "failover:(tcp://a:1?x=1,tcp://b:2)?y=2",
		"failover://(tcp://a:1,\n  ssl://b:2)/?y=2":      "failover:(tcp://a:1,ssl://b:2)?y=2",
		"failover:tcp://a:1,tcp://b:2":                   "failover:(tcp://a:1,tcp://b:2)",
		"failover://tcp://a:1":                           "failover:(tcp://a:1)",
		"static:(failover:(tcp://a,tcp://b)?z=1,vm://c)": "static:(failover:(tcp://a,tcp://b)?z=1,vm://c)",
	} {
		assert.Equal(t, want, parse(t, text).String())
	}
}

func TestBadURIsNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"localhost:61616":        "want scheme://host:port",
		"":                       "want scheme://host:port",
		"tcp://a:99999":          "port must be",
		"tcp://a:x":              "bad host or port",
		"failover:(tcp://a":      "never closed",
		"failover:()":            "lists no address",
		"failover:(tcp://a,b:1)": "member 2",
		"failover:(tcp://a)x=1":  "may follow",
		"tcp://a?trace":          `"trace" has no value`,
		strings.Repeat("f:(", 20) + "tcp://a" + strings.Repeat(")", 20): "nested more than",
		strings.Repeat("x", 1<<20):                                      "longer than the limit",
	} {
		_, err := uri.Parse(text)
		assert.ErrorContains(t, err, want)
	}
}

func TestPasswordsAreNeverShown(t *testing.T) {
	for _, text := range []string{
		"tcp://me:hunter2@a:1",
		"tcp://me:hunter2@hunter2@a:1",
		"tcp://me:hunter2/hunter2@a:1",
		"tcp://me:12/hunter2@a:1",
		"tcp://me:hunter2?hunter2@a:1",
		"tcp://me:hunter2#hunter2@a:1",
		"tcp://me:hunter2%zz@a:1",
		"me:hunter2@a:1",
		"failover:(tcp://me:hunter2,hunter2@a:1,tcp://me:hunter2@b:1)",
		"failover:(tcp://me:hunter2@a:1?keyStorePassword=hunter2)?jms.password=hunter2",
		"tcp://a:x?jms.password=hunter2&keyStorePassword=hunter2",
		"tcp://a?jms.password=hunter2&hunter2",
		"tcp://a?jms.password=hunter2%zz",
		"tcp://a?jms.pasword=hunter2",
	} {
		u, err := uri.Parse(text)
		encoded, _ := json.Marshal(u)
		shown := fmt.Sprintf("%v %+v %#v %s %v %v %s", u, u, u, encoded, err, u.Options().Err(), uri.Redact(text))
		assert.NotContains(t, shown, "hunter2", text)
	}
	password, _ := parse(t, "tcp://me:a%2Fb@host").User.Password()
	assert.Equal(t, "a/b", password)
}

func TestTypedOptions(t *testing.T) {
	options := parse(t, "tcp://a?b=TRUE&n=1&n=7&ms=1500&d=2s&never=-1&f=1.5&l=x,y&c=JKS&nested.k=v").Options()
	var (
		b            bool
		n, absent    = 0, 9
		ms, d, never time.Duration
		f            float64
		l            []string
		c            string
	)
	options.Bool("b", &b)
	options.Int("n", &n, 0)
	assert.False(t, options.Int("absent", &absent, 0))
	options.Duration("ms", &ms)
	options.Duration("d", &d)
	options.Duration("never", &never)
	options.Float("f", &f, 1)
	options.List("l", &l)
	options.OneOf("c", &c, "pem", "jks")
	assert.Equal(t, map[string]string{"k": "v"}, options.Prefixed("nested."))
	require.NoError(t, options.Err())
	assert.Equal(t,
		[]any{true, 7, 9, 1500 * time.Millisecond, 2 * time.Second, -time.Millisecond, 1.5, []string{"x", "y"}, "jks"},
		[]any{b, n, absent, ms, d, never, f, l, c})
}

func TestEveryBadOptionIsNamed(t *testing.T) {
	options := parse(t, "tcp://a?keepAliv=true&size=-3&on=yes&amp;x=1").Options()
	options.Bool("keepAlive", new(bool))
	options.Int("size", new(int), 0)
	options.Bool("on", new(bool))
	err := options.Err()
	assert.ErrorContains(t, err, `unknown option "keepAliv" (did you mean "keepAlive"?)`)
	assert.ErrorContains(t, err, `option "size": want a whole number, 0 or more, not "-3"`)
	assert.ErrorContains(t, err, `option "on": want true or false`)
	assert.ErrorContains(t, err, `not "&amp;"`)
}

func TestAcceptedOptionsWithoutEffectAreNoted(t *testing.T) {
	options := parse(t, "tcp://a?wireformat.maxFrameSize=5&daemon=true").Options()
	options.TolerateCase()
	var size int
	options.Int("wireFormat.maxFrameSize", &size, 0)
	options.Ignore("Java only", "daemon", "stackSize")
	require.NoError(t, options.Err())
	assert.Equal(t, 5, size)
	assert.Equal(t, []string{
		`option "wireformat.maxFrameSize" is read as "wireFormat.maxFrameSize"`,
		`option "daemon" has no effect: Java only`,
	}, options.Notes())
}

func TestWithKeepsTheURIsOwnValue(t *testing.T) {
	assert.Equal(t, "tcp://a?x=1&y=3", parse(t, "tcp://a?x=1").With("x", "2").With("y", "3").String())
}

func FuzzParse(f *testing.F) {
	f.Add("failover:(tcp://u:p@a:1?x=1,ssl://b)?jms.password=2")
	f.Fuzz(func(t *testing.T, text string) {
		if u, err := uri.Parse(text); err == nil {
			assert.True(t, strings.HasPrefix(u.String(), u.Scheme+":"))
		}
	})
}
