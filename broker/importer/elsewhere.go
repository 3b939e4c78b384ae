package importer

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/petrel/petrel/broker/config"
	"github.com/petrel/petrel/broker/importer/internal/kahadb"
)

// followConfig adds the stores that the broker's file puts elsewhere. Nothing in the data itself points to them.
func (a *ActiveMQ) followConfig(from *Source, layout *kahadb.Layout) error {
	data, isMulti := from.Dir, layout.Transactions != ""
	if data == layout.Root {
		data = filepath.Join(data, "..")
	} else if inHome := filepath.Join(data, "data"); strings.HasPrefix(layout.Root, inHome+string(filepath.Separator)) {
		data = inHome
	}
	var stores config.ActiveMQStores
	path := cmp.Or(from.Config, configBeside(data))
	if path != "" {
		var err error
		stores, err = config.LoadActiveMQStores(path, config.Options{DataDir: data, Properties: from.Properties})
		if err != nil && isMulti { // a missing scheduler has a note of its own
			return fmt.Errorf("find the stores of the mKahaDB: %w", err)
		}
	}
	if from.Scheduler == "" && stores.Scheduler != "" && kahadb.IsScheduler(stores.Scheduler) {
		from.Scheduler = stores.Scheduler
	}
	switch {
	case !isMulti:
	case stores.IsMulti:
		return addParts(layout, stores.Parts, path)
	case len(layout.Strays) > 0:
		return fmt.Errorf("%s may belong to the mKahaDB in %s: name ActiveMQ's activemq.xml with --config", strings.Join(layout.Strays, ", "), layout.Root)
	default:
		a.notes = append(a.notes, "only ActiveMQ's activemq.xml tells whether this mKahaDB has stores on other disks; name it with --config")
	}
	return nil
}

func configBeside(data string) string {
	path := filepath.Join(data, "..", "conf", "activemq.xml")
	if _, err := os.Stat(path); err != nil {
		return ""
	}
	return path
}

func addParts(layout *kahadb.Layout, parts []config.StorePart, file string) error {
	for _, part := range parts {
		found, err := layout.AddParts(part.Dir)
		if err != nil {
			return fmt.Errorf("%s keeps a store of the mKahaDB in %s: %w", file, part.Dir, err)
		}
		if found == 0 && !part.PerDestination {
			return fmt.Errorf("%s keeps a store of the mKahaDB in %s, and none is there: mount its disk, or correct the file", file, part.Dir)
		}
	}
	return nil
}
