package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/config"
)

const sampleConfigs = "../../broker/config/testdata/"

func TestCheckListsEachSettingAndWritesNothing(t *testing.T) {
	data := filepath.Join(t.TempDir(), "data")
	report := succeed(t, "", "check", "--config", sampleConfigs+"jdbc-mysql.xml", "--data", data, "-D", "mysql.address=db:1")
	assert.Regexp(t, `10  not needed .*"relaxAutoCommit" is for a Java driver`, report)
	assert.Regexp(t, `21  not needed   BasicDataSource.maxTotal`, report)
	assert.NotContains(t, report, "sample-auk")
	assert.NoDirExists(t, data)

	refused := petrel(t, "", "check", "--json", "--config", sampleConfigs+"plugin-network.xml")
	require.Equal(t, exitFailure, refused.code)
	var lines []int
	for line := range strings.Lines(refused.out) {
		var setting config.Setting
		require.NoError(t, json.Unmarshal([]byte(line), &setting))
		if setting.Status == config.Refused {
			lines = append(lines, setting.Line)
		}
	}
	assert.Equal(t, []int{18, 24}, lines)
}

func TestCheckHasTheStoreJudgeItsSettings(t *testing.T) {
	assert.Contains(t, succeed(t, "", "check", "--config", sampleConfigs+"replicated-leveldb.xml"), "more than local_disk asks")

	file := filepath.Join(t.TempDir(), "activemq.xml")
	for adapter, want := range map[string]string{
		`<replicatedLevelDB/>`: "(?i)activemq.xml:2: replicatedLevelDB: .*token",
		`<jdbcPersistenceAdapter><dataSource><bean><property name="url" value="jdbc:oracle:thin:mq/sample-1@db"/></bean></dataSource></jdbcPersistenceAdapter>`: "activemq.xml:2: jdbcPersistenceAdapter: .*jdbc:postgresql",
	} {
		require.NoError(t, os.WriteFile(file, []byte("<broker><persistenceAdapter>\n"+adapter+"</persistenceAdapter></broker>"), 0o600))
		got := petrel(t, "", "check", "--config", file)
		assert.Equal(t, exitFailure, got.code)
		assert.Regexp(t, want, got.err)
		assert.NotContains(t, got.out+got.err, "sample-1")
		succeed(t, "", "check", "--config", file, "--store", "journal")
	}
}

func TestOpenPortWithoutUsersIsRefusedWithAdvice(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "activemq.xml")
	require.NoError(t, os.WriteFile(file, []byte(`<broker><transportConnectors><transportConnector uri="tcp://0.0.0.0:0"/></transportConnectors></broker>`), 0o600))
	for _, args := range [][]string{{"--config", file}, {"--listen", "tcp://0.0.0.0:0", "--listen", "stomp://0.0.0.0:0"}} {
		got := petrel(t, "", append([]string{"serve", "--data", dir}, args...)...)
		assert.Equal(t, exitUsage, got.code)
		assert.Regexp(t, "has no users\nTo add a user: .*petrel passwd.*\nTo let anyone in: .*--allow-anonymous.*\n$", got.err)
		assert.Equal(t, 1, strings.Count(got.err, "--allow-anonymous"))
	}

	users := filepath.Join(dir, "users.txt")
	succeed(t, "sample\n", "passwd", "--users", users, "ann")
	for _, way := range [][]string{{"--users", users}, {"--allow-anonymous"}, {"--listen", "tcp://127.0.0.1:0"}} {
		succeed(t, "", append([]string{"check", "--config", file}, way...)...)
	}
}

func TestCheckRefusesAnOpenConsole(t *testing.T) {
	file := filepath.Join(t.TempDir(), "activemq.xml")
	require.NoError(t, os.WriteFile(file, []byte(`<beans><broker/>
		<bean class="org.apache.activemq.web.WebConsolePort"><property name="host" value="0.0.0.0"/></bean></beans>`), 0o600))
	assert.Contains(t, petrel(t, "", "check", "--config", file).err, "To add a user")
	succeed(t, "", "check", "--config", file, "--console", "off")
}

func TestPasswdPrintsAHash(t *testing.T) {
	hash := strings.TrimSpace(succeed(t, "\uFEFFtwo words\r\n", "passwd"))
	realm, err := auth.New(auth.Config{Users: []auth.User{{Name: "ann", Password: auth.Secret(hash)}}})
	require.NoError(t, err)
	_, err = realm.Authenticate(broker.Credentials{User: "ann", Password: "two words"})
	require.NoError(t, err)

	assert.Contains(t, petrel(t, "", "passwd").err, "1 to 72 bytes")
	assert.Equal(t, exitUsage, petrel(t, "p", "passwd", "ann").code)
}

func TestAnEmptyVariableDoesNotOpenTheBroker(t *testing.T) {
	t.Setenv("PETREL_USERS", "")
	_, errOut := expect(t, exitUsage, "", "serve", "--data", t.TempDir(), "--listen", "tcp://127.0.0.1:0")
	assert.Contains(t, errOut, "PETREL_USERS is empty")
}

func TestACertificateThatNoPortUsesIsReported(t *testing.T) {
	var log strings.Builder
	flags := brokerFlags{TLSCert: "cert.pem", Listen: []string{"tcp://127.0.0.1:0"}}
	_, err := flags.describe(warnings(streams{err: &log}), consoleFlags{})
	require.NoError(t, err)
	assert.Contains(t, log.String(), "every port is plain")
}

func TestAStoppedStoreNeedsNoneOfItsBrokersLogins(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "activemq.xml")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "login.config"), []byte(`activemq-domain { org.apache.activemq.jaas.LDAPLoginModule required
connectionURL="ldap://127.0.0.1:1" authentication=none userBase="o=shop" userSearchMatching="(uid={0})"; };`), 0o600))
	for _, plugin := range []string{"<jaasAuthenticationPlugin/>", "<authorizationPlugin><map><authorizationMap/></map></authorizationPlugin>"} {
		require.NoError(t, os.WriteFile(file, []byte("<broker><plugins>"+plugin+"</plugins></broker>"), 0o600))
		data := t.TempDir()
		succeed(t, "", "import", "--config", file, "--data", data, "../../broker/store/snapshot/testdata/v1.jsonl")
		succeed(t, "", "export", "--config", file, "--data", data, filepath.Join(t.TempDir(), "backup.jsonl"))
	}
}
