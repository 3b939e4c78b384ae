package importer_test

import (
	"archive/zip"
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/importer"
	"github.com/petrel/petrel/broker/importer/internal/kahadb"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/broker/store/snapshot"
	"github.com/petrel/petrel/broker/store/storetest"
)

// killed returns a copy of the data directory of an ActiveMQ 5.17 that was killed under e2e/migrate's workload.
func killed(t *testing.T) string {
	archive, err := zip.OpenReader("testdata/killed.zip")
	require.NoError(t, err)
	defer archive.Close()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, archive))
	return dir
}

func importInto(ctx context.Context, s store.Store, dir string) (importer.Report, error) {
	old, err := importer.Open(ctx, importer.Source{Dir: dir})
	if err != nil {
		return importer.Report{}, err
	}
	defer old.Close()
	return old.Import(ctx, s)
}

func TestAKilledBrokerIsImportedOnce(t *testing.T) {
	dir := killed(t)
	for _, named := range []string{dir, filepath.Join(dir, "kahadb"), filepath.Join(dir, "kahadb") + string(filepath.Separator)} {
		s := storetest.Acquire(t, memory.New())
		report, err := importInto(t.Context(), s, named)
		require.NoError(t, err)
		require.Equal(t, []int64{52, 4, 19, 2}, []int64{report.Messages, int64(report.Subscriptions), report.Jobs, int64(report.Prepared)})
		require.Empty(t, report.Left)

		before := storetest.Read(t, s)
		_, err = importInto(t.Context(), s, named)
		require.ErrorIs(t, err, snapshot.ErrNotEmpty)
		require.Equal(t, before, storetest.Read(t, s))
	}
}

func TestDamageIsNamedAndLeavesNothing(t *testing.T) {
	const log, index = "db-5.log", "db.data" // the oldest file with messages, from long before the checkpoint
	for name, damage := range map[string]struct {
		file   string
		change func([]byte) []byte
		reason string
	}{
		"changed bodies": {log, func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("é"), []byte("è")) }, "checksum"},
		"a short file":   {log, func(b []byte) []byte { return b[:40] }, "sound batches end"},
		"a missing file": {log, nil, "the file is missing"},
		"a blank index":  {index, func(b []byte) []byte { return make([]byte, len(b)) }, "no page size"},
		"a short index":  {index, func(b []byte) []byte { return slices.Clone(b[:3<<12]) }, "the file ends"},
	} {
		t.Run(name, func(t *testing.T) {
			dir, s := killed(t), storetest.Acquire(t, memory.New())
			path := filepath.Join(dir, "kahadb", damage.file)
			content, err := os.ReadFile(path)
			require.NoError(t, err)
			require.NoError(t, os.Remove(path))
			if damage.change != nil {
				require.NoError(t, os.WriteFile(path, damage.change(content), 0o600))
			}
			_, err = importInto(t.Context(), s, dir)
			var found *kahadb.DamageError
			require.ErrorAs(t, err, &found)
			require.Equal(t, path, found.File)
			require.Contains(t, found.Reason, damage.reason)
			require.Equal(t, storetest.NewState(), storetest.Read(t, s))
		})
	}
}

func TestALostIndexIsNoted(t *testing.T) {
	dir := killed(t)
	require.NoError(t, os.Remove(filepath.Join(dir, "kahadb", "db.data")))
	report, err := importInto(t.Context(), storetest.Acquire(t, memory.New()), dir)
	require.NoError(t, err)
	require.Positive(t, report.Messages)
	require.Contains(t, fmt.Sprint(report.Notes), "the whole journal was replayed")
}

func TestADirectoryMustHoldOneStore(t *testing.T) {
	_, err := importer.Open(t.Context(), importer.Source{Dir: t.TempDir()})
	require.ErrorContains(t, err, "there is no KahaDB")

	dir := killed(t)
	require.NoError(t, os.CopyFS(filepath.Join(dir, "backup"), os.DirFS(filepath.Join(dir, "kahadb"))))
	_, err = importer.Open(t.Context(), importer.Source{Dir: dir})
	require.ErrorContains(t, err, "several stores")
}

func TestTheTargetMayNotBeInsideTheSource(t *testing.T) {
	dir := killed(t)
	old, err := importer.Open(t.Context(), importer.Source{Dir: dir})
	require.NoError(t, err)
	defer old.Close()
	require.NoError(t, old.CheckTarget(filepath.Join(dir, "journal")))
	for _, inside := range []string{"kahadb", "kahadb/new/journal", "old/scheduler"} {
		require.ErrorContains(t, old.CheckTarget(filepath.Join(dir, inside)), "inside ActiveMQ's")
	}
}

// splitInTwo makes the killed broker's KahaDB a store of an mKahaDB, in a directory of its own.
func splitInTwo(t *testing.T, own string) (data string) {
	data = killed(t)
	require.NoError(t, os.MkdirAll(filepath.Join(data, "mKahaDB", "txStore"), 0o700))
	if !filepath.IsAbs(own) {
		own = filepath.Join(data, own)
	}
	require.NoError(t, os.MkdirAll(own, 0o700))
	require.NoError(t, os.Rename(filepath.Join(data, "kahadb"), filepath.Join(own, "queue#3a#2f#2f#3e")))
	return data
}

func multiConfig(t *testing.T, own string) string {
	path := filepath.Join(t.TempDir(), "activemq.xml")
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, `<broker unheardOf="true"><persistenceAdapter><mKahaDB directory="${activemq.data}/mKahaDB">
<filteredPersistenceAdapters><filteredKahaDB queue=">"><persistenceAdapter><kahaDB directory="%s"/></persistenceAdapter></filteredKahaDB>
</filteredPersistenceAdapters></mKahaDB></persistenceAdapter></broker>`, own), 0o600))
	return path
}

func TestAStoreWithADirectoryOfItsOwnIsImportedOrNamed(t *testing.T) {
	check := func(from importer.Source) (importer.Report, error) {
		old, err := importer.Open(t.Context(), from)
		if err != nil {
			return importer.Report{}, err
		}
		defer old.Close()
		return old.Check(t.Context())
	}
	disk := filepath.Join(t.TempDir(), "mnt", "ssd")
	far, near := splitInTwo(t, disk), splitInTwo(t, "fast")
	linked := splitInTwo(t, "fast")
	require.NoError(t, os.Symlink(filepath.Join(linked, "fast", "queue#3a#2f#2f#3e"), filepath.Join(linked, "mKahaDB", "link")))
	for data, own := range map[string]string{far: disk, near: "${activemq.data}/fast", linked: "${activemq.data}/fast"} {
		for _, dir := range []string{data, filepath.Join(data, "mKahaDB")} {
			report, err := check(importer.Source{Dir: dir, Config: multiConfig(t, own)})
			require.NoError(t, err)
			require.EqualValues(t, 52, report.Messages, dir)
		}
	}
	for _, own := range []string{t.TempDir(), filepath.Join(disk, "unmounted"), "${unset}"} {
		_, err := check(importer.Source{Dir: far, Config: multiConfig(t, own)})
		require.ErrorContains(t, err, own)
	}
	for _, dir := range []string{near, filepath.Join(near, "mKahaDB")} {
		_, err := check(importer.Source{Dir: dir})
		require.ErrorContains(t, err, filepath.Join(near, "fast", "queue#3a#2f#2f#3e"))
	}

	home := t.TempDir()
	require.NoError(t, os.Rename(far, filepath.Join(home, "data")))
	require.NoError(t, os.Rename(filepath.Dir(multiConfig(t, disk)), filepath.Join(home, "conf")))
	for _, dir := range []string{home, filepath.Join(home, "data")} {
		report, err := check(importer.Source{Dir: dir})
		require.NoError(t, err)
		require.EqualValues(t, 52, report.Messages, "the file in conf is found")
	}
}
