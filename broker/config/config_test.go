package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/config"
)

type env map[string]string

func (e env) options() config.Options {
	return config.Options{LookupEnv: func(name string) (string, bool) {
		value, ok := e[name]
		return value, ok
	}}
}

// files writes pairs of a name and a content to a new directory, and returns the first's path.
func files(t *testing.T, pairs ...string) string {
	dir := t.TempDir()
	for i := 0; i < len(pairs); i += 2 {
		path := filepath.Join(dir, pairs[i])
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(pairs[i+1]), 0o600))
	}
	return filepath.Join(dir, pairs[0])
}

func load(t *testing.T, path string, options config.Options) *config.File {
	t.Helper()
	file, err := config.Load(path, options)
	require.NoError(t, err)
	assert.NotContains(t, fmt.Sprintf("%v %+v %#v", file.Settings, file.Store, file.Store), "sample-", "a password shows")
	return file
}

func loadText(t *testing.T, xml string, more ...string) *config.File {
	t.Helper()
	return load(t, files(t, append([]string{"activemq.xml", xml}, more...)...), env{}.options())
}

// refusals returns each as "line: name: note".
func refusals(t *testing.T, path string, options config.Options) (all []string) {
	t.Helper()
	file, err := config.Load(path, options)
	var refusal *config.RefusalError
	require.ErrorAs(t, err, &refusal)
	assert.NotContains(t, fmt.Sprint(err, file.Settings), "sample-", "a password shows")
	assert.Zero(t, file.Broker.Connectors, "a refused file describes no broker")
	for _, s := range refusal.Settings {
		all = append(all, fmt.Sprintf("%d: %s: %s", s.Line, s.Name, s.Note))
	}
	return all
}

func assertReported(t *testing.T, file *config.File, line int, status config.Status, text string) {
	t.Helper()
	for _, s := range file.Settings {
		if s.Line == line && s.Status == status && strings.Contains(s.Summary(), text) {
			return
		}
	}
	assert.Fail(t, fmt.Sprintf("line %d has nothing %s with %q", line, status, text), file.Settings)
}

func logIn(t *testing.T, authenticate func(broker.Credentials) (broker.Identity, error), user, password string) broker.Identity {
	t.Helper()
	who, err := authenticate(broker.Credentials{User: user, Password: password})
	require.NoError(t, err)
	return who
}

func inBroker(children string) string { return "<broker>" + children + "</broker>" }

func inPlugins(plugins string) string { return inBroker("<plugins>" + plugins + "</plugins>") }

func inPolicies(entries string) string {
	return "<destinationPolicy><policyMap><policyEntries>" + entries + "</policyEntries></policyMap></destinationPolicy>"
}

func withPort(uri string) string {
	return inBroker("<transportConnectors>\n<transportConnector uri='" + uri + "'/></transportConnectors>")
}

func withStore(adapter string) string {
	return inBroker("<persistenceAdapter>" + adapter + "</persistenceAdapter>")
}

func TestEachMistakeIsRefusedOnceWithItsLine(t *testing.T) {
	const user = "<simpleAuthenticationPlugin><users>\n<authenticationUser username='a' password=%q/></users></simpleAuthenticationPlugin>"
	for xml, want := range map[string]string{
		"":                                      "1: XML: the file has no element",
		"<beans>\n<bean/></beans>":              "1: beans: there is no <broker>",
		"<broker/>\n\nThat is all.":             "3: XML: there is text outside",
		"<beans/>\n<bean/>":                     "2: XML: <bean> comes after </beans>",
		"<broker>\n</beans>":                    "2: XML: not well-formed",
		"<broker a='1'\n a='2'/>":               "2: XML: <broker> has a twice",
		"<broker brokerName='d\xe9p\xf4t'/>":    "1: XML: the text is not UTF-8; declare",
		"<?xml version='1.0' encoding='x'?><a>": "1: XML: unknown encoding",
		strings.Repeat("<a>", 100_000):          "1: XML: elements may nest 100 deep",
		"<beans><broker/>\n<broker/></beans>":   "2: broker: one process runs one broker",

		"<!DOCTYPE b [<!ENTITY a 'aa'><!ENTITY b '&a;&a;'>]><broker brokerName='&b;'/>":             "1: XML: entities are not expanded",
		"<!DOCTYPE b [<!ENTITY x SYSTEM 'site.properties'>]><broker brokerName='&x;'/>":             "1: XML: entities are not expanded",
		"<!DOCTYPE b SYSTEM 'site.properties'>\n<broker brokerName='&fromTheDTD;'/>":                "2: XML: a bare & or an unknown entity",
		withPort("tcp://localhost:1?a=1&b=2"):                                                       "2: XML: a bare &",
		withPort("tcp://localhost:1?maximumCon nections=5"):                                         `2: transportConnector.uri: there is a space inside an option (did you mean "maximumConnections"?)`,
		withPort("tcp://localhost:1?requireClientAuth=true"):                                        "needClientAuth=true",
		withPort("ssl://localhost:1"):                                                               "2: transportConnector.uri: ssl://localhost:1: a TLS port needs a key",
		withPort("ssl://localhost:1?keyStore=absent&amp;keyStorePassword=sample-%x%-1"):             "2: transportConnector.uri: it holds a template's",
		withPort("ssl://localhost:1?keyStore=absent&amp;keyStorePassword=sample-1"):                 "absent",
		withStore("<kahaDB\n directory='%data_dir%/kahadb'/>"):                                      "2: kahaDB.directory: %data_dir% is a template's mark",
		withStore("<kahaDB directory='#{dir}'/>"):                                                   "#{dir} is a template's mark",
		withStore("<kahaDB directory='${nowhere}'/>"):                                               "${nowhere} has no value",
		withStore("<kahaDB journalMaxFileLength='32 bananas'/>"):                                    "it must be a size",
		withStore("<kahaDB journalMaxFileLength='32'/>"):                                            "below the minimum",
		withStore("<kahaDB indexCachSize='1'/>"):                                                    `unknown setting (did you mean "indexCacheSize"?)`,
		withStore("<kahadb/>"):                                                                      `(did you mean "kahaDB"?)`,
		withStore("<jdbcPersistenceAdapter dataSource='#db'/>"):                                     `there is no bean with the id "db"`,
		withStore("<kahaDB><locker><lease-database-locker/></locker></kahaDB>"):                     "a store is locked where it is",
		inBroker("<persistenceAdapter><kahaDB/></persistenceAdapter>\n<bean id='db'/>"):             "2: broker.bean: a <bean> does not belong here; move it after </broker>",
		"<broker persistent='flase'/>":                                                              "it must be true or false",
		inBroker("<destinationInterceptors><mirroredQueue prefix='a,'/></destinationInterceptors>"): "the name of one topic",
		"<beans><broker/>\n<bean class='com.example.Routes'/></beans>":                              "2: bean: Petrel cannot run a Java class",
		"<beans><broker/>\n<import resource='routes.xml'/></beans>":                                 "2: import: open",
		inBroker("<messageAuthorizationPolicy><bean/></messageAuthorizationPolicy>"):                "may guard access",
		inBroker("<sslContext><sslContext crlPath='revoked'/></sslContext>"):                        "revocation lists",
		inBroker("<destinations><queue physicalName='a.>'/></destinations>"):                        "neither a wildcard",
		inBroker(inPolicies("<policyEntry memoryLimit='1mb'/>")):                                    "it needs a queue or a topic",
		inPlugins("<authorizationPlugin><map><authorizationMap/></map></authorizationPlugin>"):      "permissions and no users",
		inPlugins("<simpleAuthenticationPlugin/><authorizationPlugin><map>\n<bean class='org.apache.activemq.security.LDAPAuthorizationMap'/></map></authorizationPlugin>"): "2: bean: permissions come only from",
		inPlugins("<jaasAuthenticationPlugin/>"):                   "login.config",
		inPlugins("<simpleAuthenticatonPlugin/>"):                  `did you mean "simpleAuthenticationPlugin"`,
		inPlugins(fmt.Sprintf(user, "")):                           `2: authenticationUser: user "a": the password is empty`,
		inPlugins(fmt.Sprintf(user, "a&sample-1")):                 "2: XML: a bare &",
		inPlugins(fmt.Sprintf(user, "a${sample-1}")):               "it holds a ${placeholder} that has no value",
		inPlugins(fmt.Sprintf(user, "${a.password}")):              "${a.password} has no value",
		inPlugins(fmt.Sprintf(user, "%password%")):                 "template",
		inPlugins(fmt.Sprintf(user, "1") + fmt.Sprintf(user, "2")): "use one plugin",

		inBroker(`<destinationInterceptors><virtualDestinationInterceptor><virtualDestinations><compositeQueue name="a"><forwardTo>
			<filteredDestination queue="b" selector="total >"/></forwardTo></compositeQueue></virtualDestinations></virtualDestinationInterceptor></destinationInterceptors>`): "2: filteredDestination: forward from",
	} {
		got := refusals(t, files(t, "activemq.xml", xml), env{}.options())
		if assert.Len(t, got, 1, "%.200s", xml) {
			assert.Contains(t, got[0], want)
		}
	}
}

func TestActiveMQsOwnStoreIsRefused(t *testing.T) {
	path := files(t, "activemq.xml", withStore("<kahaDB directory='${activemq.data}/kahadb'/>"), "data/kahadb/db.redo", "")
	assert.Contains(t, refusals(t, path, env{}.options())[0], "petrel import --activemq")
}

func TestFileGivesTheSameBrokerHoweverItIsSaved(t *testing.T) {
	clean, err := os.ReadFile("testdata/policies.xml")
	require.NoError(t, err)
	text := strings.ReplaceAll(string(clean), "prices", "цены")
	var utf16 []byte
	for _, r := range "\uFEFF<?xml version='1.0' encoding='UTF-16'?>" + text {
		utf16 = append(utf16, byte(r), byte(r>>8))
	}
	options := env{}.options()
	options.DataDir = "data"
	want := load(t, files(t, "activemq.xml", text), options)
	for name, variant := range map[string]string{
		"BOM and CRLF": "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"),
		"CR":           strings.ReplaceAll(text, "\n", "\r"),
		"UTF-16":       string(utf16),
		"Cyrillic":     "<?xml version='1.0' encoding='windows-1251'?>" + strings.ReplaceAll(text, "цены", "\xf6\xe5\xed\xfb"),
		"spacing":      strings.NewReplacer(`="`, ` = " `, `"/>`, `  " />`, "true", "TRUE").Replace(text),
		"comments":     strings.ReplaceAll(text, "<plugins>", "<!-->옛 설정 <broker><plugins/></broker> --><plugins><!-- \xff -->"),
		"DTD":          `<!DOCTYPE beans PUBLIC "-//SPRING//DTD BEAN//EN" "spring-beans.dtd">` + text,
	} {
		got := load(t, files(t, "activemq.xml", variant), options)
		assert.Equal(t, want.Broker, got.Broker, name)
		assert.Equal(t, want.Store, got.Store, name)
		assert.Equal(t, want.Settings[len(want.Settings)-1].Line, got.Settings[len(got.Settings)-1].Line, name)
	}
}

func TestWherePlaceholdersGetTheirValues(t *testing.T) {
	const classic = `<bean class="org.springframework.beans.factory.config.PropertyPlaceholderConfigurer">%s</bean>`
	const location = `<property name="location" value="classpath:site.properties"/>`
	for _, c := range []struct{ configurer, name, want string }{
		{"", "${site.name}", "environment"},
		{"", "${absent:a/b:c}", "a/b:c"},
		{"", "${absent:${site.name}}-${absent:}", "environment-"},
		{"", "#{systemEnvironment['SITE_NAME']}", "environment"},
		{"", "${given}", "flag"},
		{fmt.Sprintf(classic, location), "${site.name}", "file"},
		{fmt.Sprintf(classic, location), "${nested}/${given}", "file-file/flag"},
		{fmt.Sprintf(classic, `<property name="locations"><value>site.properties</value></property>`), "${site.name}", "file"},
		{fmt.Sprintf(classic, location+`<property name="systemPropertiesModeName" value="SYSTEM_PROPERTIES_MODE_OVERRIDE"/>`), "${site.name}", "environment"},
		{fmt.Sprintf(classic, `<property name="properties"><props><prop key="k">inline</prop></props></property>`), "${k}", "inline"},
		{fmt.Sprintf(classic, `<property name="properties"><bean class="com.example.Vault"/></property>`), "${site.name}", "environment"},
		{`<context:property-placeholder location="absent,site.properties" ignore-resource-not-found="true"/>`, "${nested}", "environment-environment"},
		{`<bean class="org.springframework.context.support.PropertySourcesPlaceholderConfigurer" p:location="file:${activemq.conf}/site.properties"/>`, "${nested}", "environment-environment"},
	} {
		options := env{"SITE_NAME": "environment"}.options()
		options.Properties = map[string]string{"given": "flag"}
		path := files(t, "activemq.xml", `<beans xmlns:p="http://www.springframework.org/schema/p"><broker brokerName="`+c.name+`"/>`+c.configurer+"</beans>",
			"site.properties", "site.name=file\ngiven=file\nnested=${site.name}-${site.name}")
		assert.Equal(t, c.want, load(t, path, options).Broker.Name, c)
	}
}

func TestPlaceholdersCannotMultiplyWithoutEnd(t *testing.T) {
	doubling := env{"p0": "x", "loop": "${loop}"}
	for i := range 64 {
		doubling[fmt.Sprint("p", i+1)] = fmt.Sprintf("${p%d}${p%[1]d}", i)
	}
	for _, name := range []string{"p64", "loop"} {
		assert.Contains(t, refusals(t, files(t, "activemq.xml", "<broker brokerName='${"+name+"}'/>"), doubling.options())[0], "without end")
	}
}

func TestStandardDirectories(t *testing.T) {
	path := files(t, "conf/activemq.xml", `<broker brokerName="../a b" dataDirectory="${activemq.data}"/>`)
	assert.Equal(t, filepath.Join(path, "../../data/_._a_b/journal"), load(t, path, env{}.options()).Store.Dir)
	assert.Equal(t, filepath.FromSlash("base/data/_._a_b"), load(t, path, env{"ACTIVEMQ_BASE": "base"}.options()).Broker.DataDir)
}

func TestImportsProfilesAndPlainBeans(t *testing.T) {
	file := loadText(t, `<beans><import resource="parts/*.xml"/><import resource="activemq.xml"/>
		<beans profile="test"><broker/></beans>
		<bean class="org.apache.activemq.broker.BrokerService" init-method="start">
			<property name="brokerName"><value>plain</value></property>
			<property name="persistenceAdapter" ref="store"/>
			<property name="plugins"><list><bean class="org.apache.activemq.plugin.StatisticsBrokerPlugin"/></list></property>
		</bean></beans>`,
		"parts/store.xml", `<beans><kahaDB id="store" directory="file:/var/my%20store/"/></beans>`)
	assert.Equal(t, "plain", file.Broker.Name)
	assert.Equal(t, filepath.FromSlash("/var/my store"), file.Store.Journal.Dir)
	assert.False(t, file.Broker.NoStatistics)
}

func TestPorts(t *testing.T) {
	assert.Equal(t, []broker.Connector{{URI: "tcp://localhost:0?maximumConnections=5&keepAlive=true"}},
		loadText(t, withPort("tcp://localhost:0?maximumConnections=5\n  &amp;keepAlive=true")).Broker.Connectors)

	shut := loadText(t, withPort("xmpp://0.0.0.0:61222"))
	assert.Empty(t, shut.Broker.Connectors)
	assertReported(t, shut, 2, config.Unsupported, "stays shut")
}

func FuzzLoad(f *testing.F) {
	samples, err := filepath.Glob("testdata/*.xml")
	require.NoError(f, err)
	for _, sample := range samples {
		text, err := os.ReadFile(sample)
		require.NoError(f, err)
		f.Add(string(text))
	}
	f.Fuzz(func(t *testing.T, xml string) {
		file, err := config.Load(files(t, "activemq.xml", xml), env{"ACTIVEMQ_CONF": "testdata"}.options())
		require.NotEmpty(t, file.Settings)
		if err == nil {
			_, err = broker.New(file.Broker)
			require.NoError(t, err, "what is not refused with a line must start")
		}
	})
}
