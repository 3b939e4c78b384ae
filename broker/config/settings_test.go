package config_test

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/config"
	"github.com/petrel/petrel/broker/policy"
)

func TestPolicyEntries(t *testing.T) {
	queues, topics := address.Queue(">"), address.Topic(">")
	for entry, want := range map[string]policy.Destination{
		`queue=">" useConsumerPriority="false" allConsumersExclusiveByDefault="true" usePrefetchExtension="false">`: {
			Match: queues, IgnoreConsumerPriority: true, AllConsumersExclusive: true, NoPrefetchExtension: true,
		},
		`queue=">" queuePrefetch="0" queueBrowserPrefetch="2" topicPrefetch="3">`:  {Match: queues, Prefetch: new(0), BrowserPrefetch: new(2)},
		`topic=">" queuePrefetch="1" topicPrefetch="3" durableTopicPrefetch="4">`:  {Match: topics, Prefetch: new(3), DurablePrefetch: new(4)},
		`tempQueue="true" expireMessagesPeriod="0">`:                               {Match: address.Address{Kind: address.KindTempQueue, Name: ">"}, ExpiryPeriod: -1},
		`queue=">" gcInactiveDestinations="true" expireMessagesPeriod="5000">`:     {Match: queues, ExpiryPeriod: 5 * time.Second},
		`queue=">" advisoryForConsumed="true" sendAdvisoryIfNoConsumers="true">`:   {Match: queues, Advise: policy.Advisories{Consumed: true, NoConsumers: true}},
		`topic=">" alwaysRetroactive="true" sendFailIfNoSpaceAfterTimeout="3000">`: {Match: topics, AlwaysRetroactive: true, FailIfNoSpaceAfter: 3 * time.Second},
		`queue=">"><slowConsumerStrategy><abortSlowAckConsumerStrategy maxTimeSinceLastAck="5000" abortConnection="true"/></slowConsumerStrategy>`: {
			Match: queues, AbortSilentAfter: 35 * time.Second, AbortConnection: true,
		},
		`queue=">"><deadLetterStrategy><discarding/></deadLetterStrategy>`:                                                     {Match: queues, DeadLetter: policy.DeadLetter{Discard: true}},
		`queue=">" memoryLimit="1.5 KB" producerFlowControl="false"><pendingQueuePolicy><vmQueueCursor/></pendingQueuePolicy>`: {Match: queues, MemoryLimit: 1536},
		`queue=">"><deadLetterStrategy><individualDeadLetterStrategy queuePrefix="" queueSuffix=".dlq" expiration="1000"/></deadLetterStrategy>`: {
			Match: queues, DeadLetter: policy.DeadLetter{Expiration: time.Second, Individual: &policy.IndividualDeadLetters{QueueSuffix: ".dlq", TopicPrefix: "ActiveMQ.DLQ.Topic."}},
		},
		`topic=">"><subscriptionRecoveryPolicy><lastImageSubscriptionRecoveryPolicy/></subscriptionRecoveryPolicy>`: {Match: topics, History: policy.History{Count: 1}},
		`topic=">"><subscriptionRecoveryPolicy><retainedMessageSubscriptionRecoveryPolicy><wrapped><timedSubscriptionRecoveryPolicy recoverDuration="9000"/>
			</wrapped></retainedMessageSubscriptionRecoveryPolicy></subscriptionRecoveryPolicy>`: {Match: topics, History: policy.History{Age: 9 * time.Second}},
	} {
		assert.Equal(t, []policy.Destination{want}, loadText(t, inBroker(inPolicies("<policyEntry "+entry+"</policyEntry>"))).Broker.Policies, entry)
	}
}

func TestBrokerAttributes(t *testing.T) {
	assert.Equal(t, policy.Messaging{
		NoScheduler: true, NoAdvisories: true, NoStandardVirtualTopic: true, NoStatistics: true, StampUser: true,
		NoDurableSubscriptions: true, OfflineSubscriptionTimeout: time.Hour, Limits: policy.Limits{ScheduleRepeats: 5},
	}, loadText(t, `<broker schedulerSupport="false" advisorySupport="false" useVirtualTopics="false" populateJMSXUserID="true"
		rejectDurableConsumers="true" offlineDurableSubscriberTimeout="3600000" maxSchedulerRepeatAllowed="5"/>`).Broker.Messaging)
}

func TestRepeatedPolicyIsReported(t *testing.T) {
	file := loadText(t, inBroker(inPolicies("<policyEntry queue='>' queuePrefetch='1'/>\n<policyEntry queue='>' prioritizedMessages='true'/>")))
	assertReported(t, file, 1, config.Unsupported, "the entry on line 2")
	assert.True(t, policy.For(file.Broker.Policies, address.Queue("a")).Prioritized)
}

func TestRedeliveryAndDiscardingPlugins(t *testing.T) {
	messaging := loadText(t, inPlugins(`<discardingDLQBrokerPlugin/><redeliveryPlugin sendToDlqIfMaxRetriesExceeded="false">
		<redeliveryPolicyMap><redeliveryPolicyMap>
			<redeliveryPolicyEntries><redeliveryPolicy queue="a" maximumRedeliveries="-1" useExponentialBackOff="true"
				maximumRedeliveryDelay="60000" useCollisionAvoidance="true"/></redeliveryPolicyEntries>
			<defaultEntry><redeliveryPolicy initialRedeliveryDelay="5000" backOffMultiplier="2"/></defaultEntry>
		</redeliveryPolicyMap></redeliveryPolicyMap></redeliveryPlugin>`)).Broker.Messaging
	assert.Equal(t, []policy.Redelivery{
		{Match: address.Queue("a"), Max: -1, InitialDelay: time.Second, Delay: time.Second, Multiplier: 5, MaxDelay: time.Minute, Jitter: 0.15, Discard: true},
		{Max: 6, InitialDelay: 5 * time.Second, Delay: time.Second, Discard: true},
	}, messaging.Redeliveries)
	assert.True(t, policy.For(messaging.Policies, address.Topic("any")).DeadLetter.Discard)
}

func TestPersistenceFactory(t *testing.T) {
	factory := func(source string) config.Store {
		return loadText(t, `<beans><broker dataDirectory="d"><persistenceFactory><journalPersistenceAdapterFactory journalLogFiles="5" `+source+`/></persistenceFactory></broker>
			<bean id="db" class="com.zaxxer.hikari.HikariDataSource"><constructor-arg><bean class="com.zaxxer.hikari.HikariConfig">
				<property name="jdbcUrl" value="jdbc:postgresql://db/mq?password=sample-1"/><property name="sslmode" value="verify-full"/>
			</bean></constructor-arg></bean></beans>`).Store
	}
	assert.Equal(t, config.SQL{URL: "jdbc:postgresql://db/mq?password=sample-1&sslmode=verify-full"}, factory(`dataSource="#db"`).SQL)
	assert.Equal(t, filepath.FromSlash("d/localhost/journal"), factory("").Journal.Dir)
}

func TestFailIfLockedIsNoStandby(t *testing.T) {
	assert.False(t, loadText(t, withStore(`<kahaDB><locker><shared-file-locker failIfLocked="true"/></locker></kahaDB>`)).Store.Journal.Standby)
}

// Jasypt itself made these, with the password "activemq".
func TestEncryptedProperties(t *testing.T) {
	for algorithm, c := range map[string]struct{ sealed, plain string }{
		"PBEWithMD5AndDES":            {"mYRkg+4Q4hua1kvpCCI2hg==", "manager"},
		"PBEWITHHMACSHA256ANDAES_256": {"vCCI5P31S1B8GYhhDmaxKVIxK1aJCG3Ne4NKZT3/4hIZiwppp2QrrDJCJYaaJarZ", "sample-petrel-5"},
		"PBEWithHmacSHA512AndAES_256": {"3ya+irGY9kvya4u8kSVyBmvrPkSbdLIM1dO3Ij4Z5KpwT7SwYXjcPIkiLupz/0UU", "sample-petrel-5"},
	} {
		path := files(t, "activemq.xml", `<beans>
			<bean id="config" class="org.jasypt.encryption.pbe.config.EnvironmentStringPBEConfig">
				<property name="algorithm" value="`+algorithm+`"/><property name="passwordEnvName" value="KEY"/></bean>
			<bean id="encryptor" class="org.jasypt.encryption.pbe.StandardPBEStringEncryptor"><property name="config" ref="config"/></bean>
			<bean class="org.jasypt.spring4.properties.EncryptablePropertyPlaceholderConfigurer">
				<constructor-arg ref="encryptor"/><property name="location" value="sealed.properties"/></bean>`+
			inPlugins(`<simpleAuthenticationPlugin><users><authenticationUser username="a" password="${p}"/></users></simpleAuthenticationPlugin>`)+"</beans>",
			"sealed.properties", "p=ENC("+c.sealed+")")
		logIn(t, load(t, path, env{"KEY": "activemq"}.options()).Broker.Authenticate, "a", c.plain)
		assert.Contains(t, refusals(t, path, env{}.options())[0], "KEY is not set")
		assert.Contains(t, refusals(t, path, env{"KEY": "other"}.options())[0], "cannot be decrypted")
	}
}

const loginConfig = `/* Passwords first,
   then guests. */
activemq {
    org.apache.activemq.jaas.PropertiesLoginModule sufficient
        reload=true decrypt = true // as "activemq encrypt" writes them
        org.apache.activemq.jaas.properties.user="users.properties"
        org.apache.activemq.jaas.properties.group="groups.properties";
    org.apache.activemq.jaas.GuestLoginModule sufficient org.apache.activemq.jaas.guest.user="visitor";
};
certs { org.apache.activemq.jaas.TextFileCertificateLoginModule required
        org.apache.activemq.jaas.textfiledn.user="dns.properties" org.apache.activemq.jaas.textfiledn.group="groups.properties"; };
ldap { org.apache.activemq.jaas.LDAPLoginModule required connectionPassword=sample-1 connectionURL="ldap://directory"; };
both { org.apache.activemq.jaas.PropertiesLoginModule required; org.apache.activemq.jaas.GuestLoginModule optional; };
`

func withJAAS(t *testing.T, xml, loginConfig string, more ...string) string {
	return files(t, append([]string{
		"activemq.xml", xml, "login.config", loginConfig, "groups.properties", "admins=ann,till",
		"users.properties", "ann=ENC(mYRkg+4Q4hua1kvpCCI2hg==)", "dns.properties", "till=CN=till",
	}, more...)...)
}

var withKey = env{"ACTIVEMQ_ENCRYPTION_PASSWORD": "activemq"}

func TestAnOptionalModuleCannotStandInForARequiredOne(t *testing.T) {
	const guest = " org.apache.activemq.jaas.GuestLoginModule "
	domain := func(second string) string {
		text := "activemq-domain {" + guest + "sufficient;" + guest + second + ";" + guest + "required; };"
		return files(t, "activemq.xml", inPlugins("<jaasAuthenticationPlugin/>"), "login.config", text)
	}
	load(t, domain("sufficient"), config.Options{})
	require.Contains(t, strings.Join(refusals(t, domain("optional"), config.Options{}), ""), "a required module beside others")
}

func TestJAAS(t *testing.T) {
	dual := inPlugins(`<jaasDualAuthenticationPlugin configuration="activemq" sslConfiguration="certs"/>`)
	authenticate := load(t, withJAAS(t, dual, loginConfig), withKey.options()).Broker.Authenticate
	assert.True(t, logIn(t, authenticate, "ann", "manager").(*auth.Identity).InGroup("admins"))
	assert.Equal(t, "visitor", logIn(t, authenticate, "", "").Name())
	_, err := authenticate(broker.Credentials{User: "ann", Password: "wrong"})
	require.Error(t, err)

	for _, lineEnd := range []string{"\r\n", "\r"} {
		saved := load(t, withJAAS(t, dual, strings.ReplaceAll(loginConfig, "\n", lineEnd)), withKey.options())
		logIn(t, saved.Broker.Authenticate, "ann", "manager")
	}

	for domain, want := range map[string]string{"ldap": "login.config:12: org.apache.activemq.jaas.LDAPLoginModule is not linked", "both": "login.config:13: a required module", "none": `no domain "none"; it has ["activemq" "both"`} {
		path := withJAAS(t, inPlugins(`<jaasAuthenticationPlugin configuration="`+domain+`"/>`), loginConfig)
		assert.Contains(t, refusals(t, path, withKey.options())[0], want)
	}
	assert.Contains(t, refusals(t, withJAAS(t, dual, "a {\n m required password=sample-1 };"), withKey.options())[0], "login.config:2: expected")
}

func TestUsersFromOutsideMeetTheFilesPermissions(t *testing.T) {
	path := files(t, "activemq.xml", inPlugins(`<authorizationPlugin><map><authorizationMap><authorizationEntries>
		<authorizationEntry queue="a,b" read="staff"/></authorizationEntries></authorizationMap></map></authorizationPlugin>`), "users.txt", "ann: p, staff")
	options := env{}.options()
	options.Users = []auth.File{auth.UsersFile(filepath.Join(filepath.Dir(path), "users.txt"))}
	ann := logIn(t, load(t, path, options).Broker.Authenticate, "ann", "p")
	assert.True(t, ann.May(broker.OperationRead, address.Queue("b")))
	assert.False(t, ann.May(broker.OperationWrite, address.Queue("b")))
}

func TestConsoleComesFromJettyUnderAnyName(t *testing.T) {
	jetty := func(login string) string {
		return `<beans>` + login + `
		<bean id="securityConstraint" class="org.eclipse.jetty.util.security.Constraint"><property name="roles" value="users,admins"/><property name="authenticate" value="true"/></bean>
		<bean id="adminSecurityConstraint" class="org.eclipse.jetty.util.security.Constraint"><property name="roles" value="admins"/></bean>
		<bean id="jettyPort" class="org.apache.activemq.web.WebConsolePort"><property name="host" value="localhost"/><property name="port" value="${web.port:8200}"/></bean>
		<bean class="org.springframework.beans.factory.config.MethodInvokingFactoryBean"><property name="arguments"><list>
			<bean class="org.eclipse.jetty.server.ServerConnector"><property name="host" value="#{systemProperties['jetty.host']}"/>
			<property name="port" value="#{systemProperties['jetty.port']}"/></bean></list></property></bean></beans>`
	}
	write := func(login string) string {
		return withJAAS(t, `<beans><broker/><import resource="web.xml"/></beans>`, loginConfig, "web.xml", jetty(login), "realm.properties", "ann: manager, admins")
	}
	for _, login := range []string{
		`<bean class="org.eclipse.jetty.security.HashLoginService"><property name="config" value="${activemq.conf}/realm.properties"/></bean>`,
		`<bean class="org.eclipse.jetty.jaas.JAASLoginService"><property name="loginModuleName" value="activemq"/></bean>`,
	} {
		file := load(t, write(login), withKey.options())
		assert.Nil(t, file.Broker.Authenticate, "the console's users are not the broker's")
		assert.Equal(t, "localhost:8200", file.Console.Address)
		assert.Equal(t, [][]string{{"users", "admins"}, {"admins"}}, [][]string{file.Console.Viewers, file.Console.Admins})
		assert.True(t, logIn(t, file.Console.Authenticate, "ann", "manager").(*auth.Identity).InGroup("admins"))
		_, err := file.Console.Authenticate(broker.Credentials{})
		assert.Error(t, err)
	}
	assert.Contains(t, refusals(t, write(""), withKey.options())[0], "it asks for a login")
}

func TestPercentOfJvmHeapFollowsTheContainer(t *testing.T) {
	for _, c := range []struct {
		attributes string
		heap, want int64
	}{
		{`percentOfJvmHeap="70"`, 1000, 700},
		{`percentOfJvmHeap="70"`, 0, 0},
		{`percentOfJvmHeap="70" limit="64"`, 1000, 64},
	} {
		options := env{}.options()
		options.Heap = c.heap
		path := files(t, "activemq.xml", `<broker><systemUsage><systemUsage><memoryUsage><memoryUsage `+c.attributes+`/></memoryUsage></systemUsage></systemUsage></broker>`)
		assert.Equal(t, c.want, load(t, path, options).Broker.Limits.Memory, c)
	}
}

func TestPersistJMSRedeliveredIsAcceptedAndNoCrashesAreCounted(t *testing.T) {
	file := loadText(t, `<broker><destinationPolicy><policyMap><policyEntries><policyEntry queue=">" persistJMSRedelivered="true">
		<deadLetterStrategy><individualDeadLetterStrategy/></deadLetterStrategy></policyEntry></policyEntries></policyMap></destinationPolicy></broker>`)
	assertReported(t, file, 1, config.NotNeeded, "persistJMSRedelivered")
	assert.Zero(t, file.Broker.Policies[0].DeadLetter.MaxCrashes)
}

func TestMirrorsSelectorCachesAndForwardsThatKeepTheUnmatched(t *testing.T) {
	assert.Equal(t, []policy.Mirror{{Prefix: "VirtualTopic.Mirror.", Temporary: true}}, loadText(t, "<broker useMirroredQueues='true'/>").Broker.Mirrors)
	const interceptors = `<destinationInterceptors><mirroredQueue prefix="" postfix=".copy"/><virtualDestinationInterceptor><virtualDestinations>
		<virtualTopic selectorAware="true"/><compositeQueue name="in" forwardOnly="false" sendWhenNotMatched="true">
		<forwardTo><queue physicalName="out"/></forwardTo></compositeQueue></virtualDestinations></virtualDestinationInterceptor></destinationInterceptors>`
	assertReported(t, loadText(t, inBroker(interceptors)), 2, config.Different, "selectorAware")
	file := loadText(t, inBroker(interceptors+`<plugins><virtualSelectorCacheBrokerPlugin persistFile="f" singleSelectorPerDestination="true"/></plugins>`))
	assertReported(t, file, 2, config.Applied, "selectorAware")
	assert.Equal(t, &policy.SelectorCache{LatestOnly: true}, file.Broker.SelectorCache)
	assert.Equal(t, []policy.Mirror{{Postfix: ".copy", Temporary: true}}, file.Broker.Mirrors)
	assert.False(t, file.Broker.Forwards[0].KeepCopy, "a matched message is only forwarded")
}

func TestPetrelsOwnAttributes(t *testing.T) {
	file := loadText(t, `<broker keyWindow="60000">`+inPolicies(`<policyEntry queue=">" rebalanceGroups="true" strictGroups="true">
		<deadLetterStrategy><sharedDeadLetterStrategy maxCrashes="3"/></deadLetterStrategy></policyEntry>`)+`</broker>`)
	rules := file.Broker.Policies[0]
	assert.Equal(t, time.Minute, file.Broker.Limits.KeyWindow)
	assert.True(t, rules.RebalanceGroups && rules.StrictGroups)
	assert.Equal(t, 3, rules.DeadLetter.MaxCrashes)
}
