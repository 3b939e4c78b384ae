package config_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/config"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store/journal"
	"github.com/petrel/petrel/internal/keystore/keystoretest"
)

func sample(t *testing.T, name string, variables env) *config.File {
	return load(t, filepath.Join("testdata", name), variables.options())
}

func TestConnectorsSample(t *testing.T) {
	text, err := os.ReadFile("testdata/connectors.xml")
	require.NoError(t, err)
	key, err := os.ReadFile(keystoretest.New(t, "harbour").JKS)
	require.NoError(t, err)
	path := files(t, "connectors.xml", string(text), "harbour.ks", string(key), "site.properties", "keystore.password="+keystoretest.Password)

	options := env{}.options()
	_, err = config.Load(path, options)
	require.ErrorIs(t, err, broker.ErrAnonymous)
	assert.Len(t, refusals(t, path, options), 6)

	options.AllowAnonymous = true
	file := load(t, path, options)
	assert.Len(t, file.Broker.Connectors, 6)
	assert.Equal(t, filepath.Join(filepath.Dir(path), "harbour.ks"), file.Broker.TLS.KeyStore)
	assert.Equal(t, policy.Limits{Store: 100 << 30, Temp: 50 << 30}, file.Broker.Limits)
	assert.Equal(t, []policy.Destination{{Match: address.Topic(">"), PendingLimit: 1000}}, file.Broker.Policies)
	for line, text := range map[int]string{8: "Log4jLogQuery", 15: "JMX", 32: "SpringContextHook", 38: "absent"} {
		assertReported(t, file, line, config.NotNeeded, text)
	}
}

func TestKahaDBSample(t *testing.T) {
	file := sample(t, "kahadb-tuned.xml", env{})
	assert.Equal(t, journal.Config{
		Dir: filepath.FromSlash("depot-data/kahadb"), MaxFileLength: 16 << 20, IndexWriteBatchSize: 500, IndexCacheSize: 20000,
		CheckpointInterval: 2 * time.Second, CleanupInterval: 10 * time.Second,
		ArchiveDataLogs: true, ArchiveDir: filepath.FromSlash("testdata/data/archive"), Standby: true,
	}, file.Store.Journal)
	assert.Equal(t, "depot", file.Broker.Name)
	assert.Equal(t, []address.Address{address.Queue("dépôt.entrées")}, file.Broker.Destinations)
	assert.Equal(t, policy.Limits{Memory: 384 << 20, Store: 6 << 30, Temp: 256 << 20, FailIfNoSpace: true}, file.Broker.Limits)
	assertReported(t, file, 11, config.NotNeeded, "no JMX port opens")

	file = sample(t, "kahadb-tuned.xml", env{"DEPOT_NAME": "north", "depot.memory": "1gb"})
	assert.Equal(t, "north", file.Broker.Name)
	assert.EqualValues(t, 1<<30, file.Broker.Limits.Memory)
}

func TestAMQStoreSample(t *testing.T) {
	file := sample(t, "amq-store-gbk.xml", env{})
	assert.Equal(t, journal.Config{Dir: filepath.FromSlash("testdata/data/amq"), MaxFileLength: 32 << 20, Standby: true}, file.Store.Journal)
	assert.Contains(t, file.Broker.Destinations, address.Queue("订单.待发货"))
	assert.Equal(t, []policy.Destination{{Match: address.Queue("订单.>"), MemoryLimit: 1 << 20, BlockAtMemoryLimit: true}}, file.Broker.Policies)
	assertReported(t, file, 28, config.Applied, `is read as "wireFormat.maxFrameSize"`)
}

func TestStoreSamples(t *testing.T) {
	levelDB := sample(t, "leveldb.xml", env{}).Store
	assert.Equal(t, config.StoreLevelDB, levelDB.Kind)
	assert.Equal(t, filepath.FromSlash("kiosk-data/leveldb"), levelDB.Dir)

	assert.Equal(t, config.SQL{
		URL:  "jdbc:mysql://127.0.0.1:3307/ledger_mq?relaxAutoCommit=true&useSSL=false&serverTimezone=GMT&useUnicode=true&characterEncoding=utf8",
		User: "ledger", Password: "sample-auk-33", SkipCreateTables: true,
	}, sample(t, "jdbc-mysql.xml", env{}).Store.SQL)

	lease := sample(t, "jdbc-postgres-lease.xml", env{}).Store
	assert.True(t, lease.Standby)
	assert.Equal(t, config.SQL{
		URL: "jdbc:postgresql://127.0.0.1/tickets_mq", User: "tickets", Password: "sample-fulmar-64", Lease: 6 * time.Second, KeepAlive: 2 * time.Second,
	}, lease.SQL)

	fleet := sample(t, "replicated-leveldb.xml", env{})
	assert.Equal(t, config.Cluster{
		Replicas: 3, Bind: "tcp://127.0.0.1:0", Hostname: "127.0.0.1", ZooKeeperPath: "/fleet/stores", ZooKeeperTimeout: 4 * time.Second,
		ZooKeeperAddresses: []string{"127.0.0.1:2181", "127.0.0.1:2182", "127.0.0.1:2183"},
	}, fleet.Store.Cluster)
	assertReported(t, fleet, 8, config.NotNeeded, "more than local_disk asks")
}

func TestUsersSample(t *testing.T) {
	authenticate := sample(t, "users.xml", env{}).Broker.Authenticate
	blood := address.Queue("tests.blood")
	for _, c := range []struct {
		user, password string
		read, write    bool
	}{
		{"desk", "sample&gull#7!", false, true}, {"lab", "sample-tern-52", true, false}, {"keeper", "sample-shag-90", true, true}, {"", "", false, false},
	} {
		who := logIn(t, authenticate, c.user, c.password)
		assert.Equal(t, c.read, who.May(broker.OperationRead, blood), c.user)
		assert.Equal(t, c.write, who.May(broker.OperationWrite, blood), c.user)
		assert.True(t, who.May(broker.OperationRead, address.Topic("waiting.room")), c.user)
		assert.Equal(t, c.user != "", who.May(broker.OperationAdmin, address.Address{Kind: address.KindTempQueue, Name: "t"}), c.user)
	}
	_, err := authenticate(broker.Credentials{User: "desk", Password: "wrong"})
	assert.Error(t, err)
}

func TestPoliciesSample(t *testing.T) {
	assert.Equal(t, policy.Messaging{
		Destinations: []address.Address{address.Queue("orders.new"), address.Topic("prices")},
		Policies: []policy.Destination{
			{Match: address.Queue(">"), MemoryLimit: 24 << 20, DeadLetter: policy.DeadLetter{
				KeepNonPersistent: true, Individual: &policy.IndividualDeadLetters{QueuePrefix: "DLQ.", TopicPrefix: "ActiveMQ.DLQ.Topic."},
			}},
			{Match: address.Queue("orders.>"), Prioritized: true, Prefetch: new(1), DeadLetter: policy.DeadLetter{DiscardExpired: true, Shared: address.Queue("failed.orders")}},
			{Match: address.Queue("*.answers.>"), RemoveAfterIdle: 20 * time.Second},
			{Match: address.Topic(">"), MemoryLimit: 8 << 20, PendingLimit: 250},
		},
		VirtualTopics: []policy.VirtualTopic{{Name: "Events.>", Prefix: "Team.*."}}, NoStandardVirtualTopic: true,
		Forwards: []policy.Forward{{From: address.Queue("checkout"), To: []policy.Target{
			{Address: address.Queue("orders.new")}, {Address: address.Queue("orders.review"), Selector: "total > 500"},
		}}},
		NoStatistics: true, ForcePersistent: new(true),
		Restamp: &policy.Restamp{MaxTimeToLive: 12 * time.Hour, DefaultTimeToLive: 12 * time.Hour},
	}, sample(t, "policies.xml", env{}).Broker.Messaging)
}

func TestPluginAndNetworkSample(t *testing.T) {
	options := env{"ACTIVEMQ_CONF": "testdata"}.options()
	options.AllowAnonymous = true
	got := refusals(t, "testdata/plugin-network.xml", options)
	require.Len(t, got, 2)
	for i, want := range []string{"18: bean: Petrel cannot run a Java plugin", "24: camelContext"} {
		assert.Contains(t, got[i], want)
	}

	text, err := os.ReadFile("testdata/plugin-network.xml")
	require.NoError(t, err)
	refused := regexp.MustCompile(`(?s)<bean id="badges".*?</bean>|<plugins>.*</plugins>|<camelContext.*</camelContext>`)
	file := load(t, files(t, "activemq.xml", refused.ReplaceAllString(string(text), "")), options)
	assert.Equal(t, config.Store{Kind: config.StoreMemory}, file.Store)
}
