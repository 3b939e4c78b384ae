// Command builder makes the files of a release. It is run by packaging/build, and is in
// a module of its own so that its libraries reach no user of Petrel.
package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var platforms = []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64", "windows/amd64", "windows/arm64"}

const (
	summary  = "A message broker that is compatible with ActiveMQ Classic"
	homepage = "https://github.com/petrel/petrel"
	license  = "Apache-2.0"
)

func main() {
	args := os.Args[1:]
	if len(args) < 2 || args[1] == "" || strings.HasPrefix(args[1], "-") {
		fmt.Fprintf(os.Stderr, "usage: packaging/build DIR [PLATFORM...]\nThe default is all platforms: %s\n", strings.Join(platforms, " "))
		os.Exit(2)
	}
	if err := run(args[0], args[1], args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, "packaging/build:", err)
		os.Exit(1)
	}
}

// release is the work in one output directory.
type release struct {
	// checkout has the sources, and scratch the files on their way into a package.
	checkout, scratch, dir string
	checksums              strings.Builder
}

func run(checkout, dir string, chosen []string) error {
	for _, platform := range chosen {
		if !slices.Contains(platforms, platform) {
			return fmt.Errorf("%q is not one of the platforms: %s", platform, strings.Join(platforms, " "))
		}
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "petrel-release")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	r := &release{checkout: checkout, scratch: scratch, dir: dir}
	var p program
	for _, platform := range platforms {
		if len(chosen) > 0 && !slices.Contains(chosen, platform) {
			continue
		}
		p, err = r.compile(platform)
		if err != nil {
			return err
		}
		if err := r.pack(p); err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
	}
	if err := r.chart(p.stamp); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "SHA256SUMS"), []byte(r.checksums.String()), 0o644)
}

func (r *release) pack(p program) error {
	err := r.tarball(p)
	if err != nil || p.system != "linux" {
		return err
	}
	return errors.Join(r.packages(p), r.image(p))
}

// publish writes one file of the release, and notes its checksum. A file that fails is removed.
func (r *release) publish(name string, write func(io.Writer) error) error {
	path := filepath.Join(r.dir, name)
	out, err := os.Create(path)
	if err != nil {
		return err
	}
	sum := sha256.New()
	if err := errors.Join(write(io.MultiWriter(out, sum)), out.Close()); err != nil {
		return errors.Join(fmt.Errorf("%s: %w", name, err), os.Remove(path))
	}
	fmt.Fprintf(&r.checksums, "%x  %s\n", sum.Sum(nil), name)
	fmt.Println(path)
	return nil
}
