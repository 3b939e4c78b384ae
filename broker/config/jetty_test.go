package config_test

import (
	"net/netip"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/config"
)

func assertAdmits(t *testing.T, console *config.Console, clients map[string]bool) {
	t.Helper()
	for client, want := range clients {
		assert.Equal(t, want, console.Admits(netip.MustParseAddr(client)), client)
	}
}

func filterBeans(calls ...string) string {
	beans := `<beans><broker/><bean id="gate" class="org.eclipse.jetty.server.handler.InetAccessHandler"/>`
	for i := 0; i < len(calls); i += 2 {
		beans += `<bean class="org.springframework.beans.factory.config.MethodInvokingFactoryBean"><property name="targetObject" ref="gate"/>
			<property name="targetMethod" value="` + calls[i] + `"/><property name="arguments"><list><value>` + calls[i+1] + `</value></list></property></bean>`
	}
	return beans + "</beans>"
}

func TestAnAddressFilterIsHonouredOrRefused(t *testing.T) {
	file := loadText(t, filterBeans("include", "::1", "include", "10.1.0.0/17", "include", "192.0.2.5-192.0.2.9", "exclude", "10.1.2.3"))
	assertAdmits(t, file.Console, map[string]bool{
		"::1": true, "10.1.127.255": true, "::ffff:10.1.0.0": true, "192.0.2.9": true,
		"127.0.0.1": false, "10.1.128.0": false, "10.1.2.3": false, "192.0.2.10": false,
	})
	assertAdmits(t, loadText(t, filterBeans("exclude", "10.0.0.0/8")).Console, map[string]bool{"127.0.0.1": true, "10.0.0.1": false})
	for _, call := range [][]string{{"include", "10.0.0.0/8|/api"}, {"exclude", "depot"}, {"include", ""}, {"includeConnector", "http"}} {
		assert.Len(t, refusals(t, files(t, "activemq.xml", filterBeans(call...)), env{}.options()), 1, call)
	}
}

func TestAConsoleInJettysOwnXML(t *testing.T) {
	connector := func(kind string) string {
		return `<Call name="addConnector"><Arg><New class="org.eclipse.jetty.server.ServerConnector">
			<Set name="host" property="jetty.` + kind + `.host"/><Set name="port"><Property name="jetty.` + kind + `.port" default="8443"/></Set></New></Arg></Call>`
	}
	constraint := func(path, roles string) string {
		return `<Call name="put"><Arg>` + path + `</Arg><Arg><Call class="org.eclipse.jetty.security.Constraint" name="from">
			<Arg><Array>` + roles + `</Array></Arg></Call></Arg></Call>`
	}
	write := func(properties string) string {
		return withJAAS(t, `<beans><broker/><bean class="org.apache.activemq.spring.jetty.JettyServerBean"/></beans>`, loginConfig,
			"jetty-spring.properties", "jettyXmlFiles=guard.xml\njettyHttpXmlFiles=plain.xml\njettyHttpsXmlFiles=tls.xml\njetty.http.port=8200\n"+properties,
			"jetty/plain.xml", "<Configure>"+connector("http")+"</Configure>",
			"jetty/tls.xml", "<Configure>"+connector("ssl")+`<New class="org.eclipse.jetty.util.ssl.SslContextFactory$Server">
				<Set name="keyStorePath"><Call name="resolvePath"><Arg><Property name="jetty.base"/></Arg><Arg>web.ks</Arg></Call></Set>
				<Set name="keyStorePassword">OBF:1x8m1to41xtj1vns1jge1t331jcw1vna1xtz1toq1x88</Set></New></Configure>`,
			"jetty/office.xml", `<Configure><Ref refid="gate"><Call name="include"><Arg>192.0.2.0/24</Arg></Call></Ref></Configure>`,
			"jetty/guard.xml", `<Configure><New class="org.eclipse.jetty.security.jaas.JAASLoginService"><Set name="loginModuleName">activemq</Set></New>
				<New id="gate" class="org.eclipse.jetty.server.handler.InetAccessHandler"><Set name="handler"><New>`+
				constraint("/*", "<Item>users</Item><Item>admins</Item>")+constraint("/admin/*", "<Item>admins</Item>")+`</New></Set>
				<Call name="include"><Arg><Array><Item>127.0.0.1</Item><Item>::1</Item></Array></Arg></Call></New></Configure>`)
	}
	console := load(t, write(""), withKey.options()).Console
	assert.Equal(t, "127.0.0.1:8200", console.Address)
	assert.Equal(t, [][]string{{"admins"}, {"admins"}}, [][]string{console.Viewers, console.Admins})
	logIn(t, console.Authenticate, "ann", "manager")
	assertAdmits(t, console, map[string]bool{"127.0.0.1": true, "::1": true, "192.0.2.1": false})

	path := write("httpsEnabled=true\njettyExtraXmlFiles=office.xml")
	console = load(t, path, withKey.options()).Console
	assert.Equal(t, "0.0.0.0:8443", console.Address)
	assert.Equal(t, broker.TLS{KeyStore: filepath.Join(path, "../web.ks"), KeyStorePassword: "sample-gull"}, console.TLS)
	assertAdmits(t, console, map[string]bool{"192.0.2.1": true, "192.0.3.1": false})

	assert.Contains(t, refusals(t, write("jettyExtraXmlFiles=absent.xml"), withKey.options())[0], "absent.xml")
	assert.Contains(t, refusals(t, write("jettyXmlFiles=\njettyHttpXmlFiles="), withKey.options())[0], "lists no file")
}

func TestAFileWithoutConnectorsOpensTheUsualPortsOnLoopback(t *testing.T) {
	for _, xml := range []string{"<broker/>", inBroker("<transportConnectors/>")} {
		file := loadText(t, xml)
		assert.Equal(t, broker.DefaultConnectors(), file.Broker.Connectors)
		assertReported(t, file, 1, config.Different, "127.0.0.1")
	}
}

func TestLinkStealingMayBeAnAttribute(t *testing.T) {
	file := loadText(t, inBroker(`<transportConnectors><transportConnector uri="tcp://localhost:0" allowLinkStealing="true"/></transportConnectors>`))
	assert.Equal(t, "tcp://localhost:0?allowLinkStealing=true", file.Broker.Connectors[0].URI)
}
