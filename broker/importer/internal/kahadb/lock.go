package kahadb

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Lock fails if ActiveMQ is using a store. If the store has a lock file, it
// also keeps ActiveMQ from starting on it until release is called.
func Lock(dir string) (release func(), err error) {
	f, err := os.Open(filepath.Join(dir, "lock"))
	if errors.Is(err, fs.ErrNotExist) {
		return func() {}, nil
	} else if err != nil {
		return nil, err
	}
	if share(f) {
		f.Close()
		return nil, fmt.Errorf("ActiveMQ is running on %s: stop it and its slaves, or use `petrel migrate`", dir)
	}
	return func() { f.Close() }, nil
}
