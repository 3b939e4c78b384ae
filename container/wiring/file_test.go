package wiring_test

import (
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/samber/do"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/container/wiring"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/testbroker"
)

func ignore(context.Context, string) error { return nil }

// injectorWith registers handlers that have no dependencies.
func injectorWith(handlers map[string]container.Handler) *do.Injector {
	injector := do.New()
	for name, handler := range handlers {
		wiring.ProvideHandler(injector, name, func(*do.Injector) (container.Handler, error) { return handler, nil })
	}
	return injector
}

func mistakesIn(t *testing.T, content string, options ...wiring.Option) []string {
	t.Helper()
	injector := do.New()
	wiring.ProvideHandler(injector, "orders", func(*do.Injector) (container.Handler, error) {
		t.Error("a provider ran although the file has mistakes")
		return container.Handle(ignore), nil
	})
	_, err := wiring.New(injector, append(options, wiring.YAML("app.yaml", []byte(content)))...)
	require.Error(t, err)
	return strings.Split(err.Error(), "\n")
}

func TestEveryMistakeIsReportedWithItsLine(t *testing.T) {
	got := mistakesIn(t, `connections:
  default: {url: "tcp://127.0.0.1:1"}
  backup:
    url: tcp://127.0.0.1:1?jms.useAsyncSnd=true
  secret:
    url: ${PETREL_TEST_UNSET}
executors:
  shared: {size: 4}
defaults:
  idleTimeout: 5000
listeners:
  orders:
    destination: orders
    prefech: 10
    concurrency: 10-3
    executor: shard
    acknowledge: clint
    redelivery:
      max-redeliveries: 3
      multiplier: 1,5
  audit:
    handler: order
    connection: bakup
    autoStartup: maybe
  small:
    handler: orders
    destination: quue://x
    prefetch: 1
    prefetch: 2
    selector:
listener: {}
`)
	want := []string{
		`app.yaml:4: .*jms.useAsyncSnd.*did you mean "jms.useAsyncSend"`,
		`app.yaml:6: url: the environment variable PETREL_TEST_UNSET is not set`,
		`app.yaml:10: idleTimeout: 5000 needs a unit`,
		`app.yaml:14: unknown setting "prefech" \(did you mean "prefetch"\?\)`,
		`app.yaml:15: concurrency: "10-3" is not`,
		`app.yaml:16: no executor is declared as "shard" \(did you mean "shared"\?\)`,
		`app.yaml:17: acknowledge: unknown value "clint" \(did you mean "client"\?\)`,
		`app.yaml:19: .*did you mean "maxRedeliveries"`,
		`app.yaml:20: multiplier: "1,5" is not a number`,
		`app.yaml:21: listener "audit" needs a destination`,
		`app.yaml:22: no handler is registered as "order" \(did you mean "orders"\?\)`,
		`app.yaml:23: no connection is declared as "bakup" \(did you mean "backup"\?\)`,
		`app.yaml:24: autoStartup: "maybe" is neither true nor false`,
		`app.yaml:27: destination: .*queue:// or topic://`,
		`app.yaml:29: "prefetch" is already given on line 28`,
		`app.yaml:30: selector has no value`,
		`app.yaml:31: .*did you mean "listeners"`,
	}
	require.Len(t, got, len(want), strings.Join(got, "\n"))
	for i := range want {
		assert.Regexp(t, "^"+want[i], got[i])
	}
}

const connected = "connections: {default: {url: 'tcp://127.0.0.1:1'}}\n"

func TestMistakeNamesItsCause(t *testing.T) {
	listener := connected + "listeners:\n  orders:\n    destination: orders\n"
	for content, want := range map[string]string{
		"":                                      "app.yaml: the file is empty",
		"- a":                                   `app.yaml:1: a wiring file must hold "name: value" lines, not a list`,
		"listeners:\n- name: orders":            `app.yaml:1: listeners must hold "name: value" lines, not a list`,
		"listeners:\n\torders: {}":              "app.yaml:2: not valid YAML: the line is indented with a tab",
		"a: 1\nlisteners:\u00a0{}\nb: 1":        "app.yaml:2: not valid YAML: the line has a no-break space",
		"```yaml\nlisteners: {}\n```":           "app.yaml:1: not valid YAML: the line has a no-break space or a ``` fence",
		"listeners:\n  orders:\u00a0{}":         "not text with a no-break space after its colon",
		"// note\n{\n\"listeners\": {}\n}":      "app.yaml:1: not valid YAML: a comment starts with #",
		"# caf\xe9\nlisteners: {}":              "save the file as UTF-8",
		"listeners: {}\n---\ndefaults: {}":      "app.yaml:2: a second YAML document",
		"defaults: &a {<<: *a}":                 "app.yaml:1: << merges more than the limit",
		"#" + strings.Repeat("x", 1<<20):        "larger than the limit of 1 MiB",
		strings.Repeat("[", 20000):              "exceeded max depth",
		"connections: {default: {}}":            `connection "default" needs a url`,
		"executors: {pool: {}}":                 `executor "pool" needs a size`,
		"listeners: {orders: {destination: a}}": `no connection is declared as "default"`,

		"connections: {a: {url: 'tcp://127.0.0.1:1', password: x}}":                    "has a password but no user",
		"connections: {a: {url: 'tcp://127.0.0.1:1', user: u, passwordFile: absent}}":  "passwordFile: open absent",
		"connections:\n a:\n  url: ssl://127.0.0.1:1\n  tls: {trustStore: absent.pem}": "app.yaml:4: tls:",

		connected + "listeners:\n  orders:\n    destination: ${PETREL_TEST_UNSET:-}":                        `listener "orders" needs a destination`,
		listener + "    prefetch: ${N:5}":                                                                   "app.yaml:5: prefetch: a placeholder is written",
		listener + "    prefetch: [1]":                                                                      "app.yaml:5: prefetch takes a single value, not a list",
		listener + "    concurrency: 2\n    concurrentConsumers: 1":                                         "app.yaml:6: give concurrentConsumers or concurrency (line 5)",
		listener + "    selector: a = = 1":                                                                  "app.yaml:5: selector: invalid selector at position 5",
		listener + "    redelivery: {jitter: 1.5}":                                                          "the jitter must be from 0 to 1",
		listener + "    subscription: s":                                                                    `app.yaml:3: listener "orders":`,
		listener + "    selector: " + strings.Repeat("${PETREL_TEST_UNSET:-", 20) + strings.Repeat("}", 20): "nested deeper than the limit",
	} {
		assert.Contains(t, strings.Join(mistakesIn(t, content), "\n"), want)
	}
}

func TestReadingStopsAtTheLimitOfMistakes(t *testing.T) {
	var content strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&content, "key%d: 1\n", i)
	}
	got := mistakesIn(t, content.String())
	assert.Equal(t, []string{"stopped after 200 mistakes"}, got[200:])
}

func TestMistakesNeverShowAPassword(t *testing.T) {
	for _, connection := range []string{
		"url: tcp://u:hunter2@127.0.0.1:1?bad=1",
		"url: tcp://127.0.0.1:1?jms.password=hunter2&bad=1",
		"password: ${hunter2",
		"password: *hunter2",
		"password: !hunter2",
		"pasword: hunter2",
		"{password:hunter2}",
	} {
		assert.NotContains(t, strings.Join(mistakesIn(t, "connections:\n  default:\n    "+connection), "\n"), "hunter2")
	}
}

func TestMistakesCanBeInspected(t *testing.T) {
	_, err := wiring.New(do.New(), wiring.YAML("app.yaml", []byte("\nconnections: {a: {url: 'tcp://127.0.0.1:1?x=1'}}")))
	var mistake *wiring.Mistake
	require.ErrorAs(t, err, &mistake)
	assert.Equal(t, 2, mistake.Line)
	assert.ErrorIs(t, err, jms.ErrInvalidOption)

	_, err = wiring.New(do.New(), wiring.File("absent.yaml"))
	assert.ErrorIs(t, err, os.ErrNotExist)
}

const clean = `listeners:
  réception:
    destination: queue://commandes.reçues
    selector: région = 'Île'
    concurrency: 3-10
    prefetch: 20
    optimizeAcknowledge: true
`

func asUTF16(text string) string {
	encoded, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+text)))
	return string(encoded)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	for name, content := range map[string]string{
		"clean":        clean,
		"BOM and CRLF": "\ufeff" + replace("\n", "\r\n"),
		"UTF-16":       asUTF16(replace("\n", "\r\n")),
		"quoted":       replace("20", `"20"`, "3-10", `'3 - 10'`, "true", `"True"`),
		"comments":     "# première ligne\n---\n" + replace("\n", "   # note\n\n") + "---\n",
		"typographic":  replace("3-10", "3–10", "true", "yes", "20", "020"),
		"two settings": replace("concurrency: 3-10", "maxConcurrentConsumers: 10\n    concurrentConsumers: 3"),
		"placeholders": replace("20", "${N}", "3-10", "${EMPTY:-${PETREL_TEST_UNSET:-3}}-10", "'Île'", "'Île' AND '$${x}' LIKE '${EMPTY}$_x_'"),
		"anchors":      "x-base: &base {prefetch: 20, concurrency: 1}\n" + replace("prefetch: 20", "<<: *base"),
		"defaults":     replace("    prefetch: 20\n", "") + "defaults: {prefetch: 20, concurrency: 1}",
	} {
		t.Run(name, func(t *testing.T) {
			b, queue := testbroker.Start(t), jms.Queue("commandes.reçues")
			app, err := wiring.New(injectorWith(map[string]container.Handler{"réception": container.Handle(ignore)}),
				wiring.YAML("app.yaml", []byte(content)), wiring.UseFactory(b.Factory()),
				wiring.Env(map[string]string{"N": "20", "EMPTY": ""}))
			require.NoError(t, err)
			b.Run(app)
			for _, region := range []string{"Île", "Nord"} {
				b.Send(queue, &jms.Message{Body: jms.Text(region), Properties: jms.Properties{"région": region}})
			}
			b.Settle()

			stats := app.Listener("réception").Stats()
			assert.Equal(t, 3, stats.Workers)
			assert.Equal(t, 20, stats.Prefetch)
			assert.Equal(t, []string{"Nord"}, testbroker.Peek[string](b, queue))
		})
	}
}

var update = flag.Bool("update", false, "rewrite wiring.schema.json")

func TestShippedSchemaIsCurrent(t *testing.T) {
	if *update {
		require.NoError(t, os.WriteFile("wiring.schema.json", wiring.Schema(), 0o644))
	}
	shipped, err := os.ReadFile("wiring.schema.json")
	require.NoError(t, err)
	assert.JSONEq(t, string(wiring.Schema()), string(shipped), "run this test with -update")
}

func FuzzFile(f *testing.F) {
	f.Add(connected + clean)
	f.Add("x-a: &a {prefetch: '${A:-1}'}\ndefaults: {<<: [*a, *a], redelivery: {delay: 1s}}")
	f.Fuzz(func(t *testing.T, content string) {
		factory, err := jms.NewConnectionFactory("vm://unused")
		require.NoError(t, err)
		defer factory.Close()
		app, err := wiring.New(injectorWith(map[string]container.Handler{"réception": container.Handle(ignore)}),
			wiring.YAML("app.yaml", []byte(content)), wiring.UseFactory(factory))
		require.NotEqual(t, app == nil, err == nil)
	})
}
