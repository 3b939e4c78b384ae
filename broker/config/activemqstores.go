package config

import (
	"cmp"
	"slices"
)

// ActiveMQStores is where a file has ActiveMQ itself keep what does not go with its main store.
type ActiveMQStores struct {
	// IsMulti says that the store is an mKahaDB, and Parts has those of its KahaDBs that name a directory.
	IsMulti bool
	Parts   []StorePart
	// Scheduler is the schedulerDirectory, or "".
	Scheduler string
}

// StorePart is a filteredKahaDB. Its stores are in folders beneath Dir.
type StorePart struct {
	Dir string
	// PerDestination makes a store only when a destination needs one.
	PerDestination bool
}

// LoadActiveMQStores reads only that part of a file, so the rest need not suit Petrel.
func LoadActiveMQStores(path string, options Options) (stores ActiveMQStores, err error) {
	l, root, err := newLoader(path, options)
	if err != nil {
		return stores, err
	}
	if root != nil {
		l.collect(root)
		l.readConfigurers()
	}
	if at := slices.IndexFunc(l.beans, func(n *node) bool { return n.kind == "broker" }); at >= 0 {
		l.settings = nil // only a mistake in what follows can hide a store
		stores = readActiveMQStores(l.beans[at])
	}
	_, err = l.result()
	return stores, err
}

func readActiveMQStores(broker *node) (stores ActiveMQStores) {
	stores.Scheduler = cmp.Or(broker.directory("schedulerDirectory"), broker.directory("schedulerDirectoryFile"))
	multi := broker.object("persistenceAdapter")
	stores.IsMulti = multi != nil && multi.has("filteredPersistenceAdapters")
	if !stores.IsMulti {
		return stores
	}
	for _, filtered := range multi.objects("filteredPersistenceAdapters") {
		for _, adapter := range filtered.objects("persistenceAdapter") {
			if dir := adapter.directory("directory"); dir != "" {
				stores.Parts = append(stores.Parts, StorePart{dir, filtered.flag("perDestination", false)})
			}
		}
	}
	return stores
}
