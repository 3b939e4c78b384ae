package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func configWith(t *testing.T, adapter string) []string {
	file := filepath.Join(t.TempDir(), "activemq.xml")
	text := `<broker brokerName="shop"><persistenceAdapter>` + adapter + `</persistenceAdapter></broker>`
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	return []string{"--config", file}
}

func refusedServe(t *testing.T, data string, flags ...string) {
	t.Helper()
	_, errOut := expect(t, exitUsage, "", append([]string{"serve", "--data", data, "--listen", "tcp://127.0.0.1:0"}, flags...)...)
	require.Regexp(t, `(?s)holds 2 messages.*--store .*--new-store`, errOut)
}

func TestNoStoreIsMadeBesideOneThatHoldsMessages(t *testing.T) {
	backup, _ := expect(t, exitOK, "", "export", "--data", dataWithTwoMessages(t))
	layouts := [][]string{
		nil, {"--store", "leveldb"}, {"--store", "replicated"},
		configWith(t, `<kahaDB journalMaxFileLength="4096"/>`),
		configWith(t, `<kahaDB directory="${activemq.data}/kahadb" journalMaxFileLength="4096"/>`),
		configWith(t, `<levelDB directory="${activemq.data}/old/level"/>`),
	}
	for i, restored := range layouts {
		data := t.TempDir()
		expect(t, exitOK, backup, append([]string{"import", "--data", data}, restored...)...)
		before := storesUnder(data, storeDepth)
		for _, served := range slices.Delete(slices.Clone(layouts), i, i+1) {
			if slices.Contains(served, "replicated") {
				served = []string{"--store", "replicated", "--peers", "127.0.0.1:61619"}
			}
			refusedServe(t, data, served...)
		}
		require.Equal(t, before, storesUnder(data, storeDepth))
	}
}

func TestAStoreThatWasNeverUsedCountsAsNew(t *testing.T) {
	data := dataWithTwoMessages(t)
	_, stop := serve(t, data, "--store", "leveldb", "--new-store")
	stop()
	refusedServe(t, data, "--store", "leveldb")

	url, stop := serve(t, data, "--store", "leveldb", "--new-store")
	succeed(t, "", "send", "-u", url, "orders", "x")
	succeed(t, "", "receive", "-u", url, "orders", "-n", "1")
	stop()
	_, stop = serve(t, data, "--store", "leveldb")
	stop()
}

func TestAStoreThatIsServedOrEmptyStopsNoOther(t *testing.T) {
	data := t.TempDir()
	_, stop := serve(t, data, "--store", "leveldb")
	stop()
	url, stop := serve(t, data, "--store", "leveldb:"+filepath.Join(data, "second"))
	defer stop()
	succeed(t, "", "send", "-u", url, "orders", "x")
	_, stopThird := serve(t, data, "--store", "leveldb:"+filepath.Join(data, "third"))
	stopThird()
}
