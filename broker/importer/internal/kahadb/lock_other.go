//go:build !unix

package kahadb

import (
	"errors"
	"io"
	"os"
)

// share only looks: Windows refuses to read what another process has locked.
func share(f *os.File) (held bool) {
	_, err := f.Read(make([]byte, 1))
	return err != nil && !errors.Is(err, io.EOF)
}
