package peer

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Configured returns the flags that give "petrel serve" an activemq.xml with
// these elements inside its <broker>.
func Configured(t testing.TB, elements string) []string {
	t.Helper()
	const file = `<beans xmlns="http://www.springframework.org/schema/beans">
  <broker xmlns="http://activemq.apache.org/schema/core" schedulerSupport="true">%s</broker>
</beans>`
	path := filepath.Join(t.TempDir(), "activemq.xml")
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, file, elements), 0o600))
	return []string{"--config", path}
}

// DiskUsage returns the size of the files in the broker's data directory.
func (b *Broker) DiskUsage() (bytes int64) {
	_ = filepath.WalkDir(b.Dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // the broker removes files meanwhile
		}
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			bytes += info.Size()
		}
		return nil
	})
	return bytes
}
