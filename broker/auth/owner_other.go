//go:build !unix

package auth

import "os"

// keepOwner has nothing to do where a file takes its permissions from its directory.
func keepOwner(*os.File, os.FileInfo) error { return nil }
