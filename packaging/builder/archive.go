package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"time"

	"github.com/spf13/cobra"
)

// file is an entry of an archive or a package. With fs.ModeDir it is a directory.
type file struct {
	name  string
	mode  fs.FileMode
	data  []byte
	owner int
}

// contents gathers files, and remembers its errors so that they are checked once.
type contents struct {
	checkout string
	files    []file
	err      error
}

func (c *contents) add(name string, mode fs.FileMode, data []byte) {
	c.files = append(c.files, file{name: name, mode: mode, data: data})
}

// source returns a file of the checkout.
func (c *contents) source(name string) []byte {
	data, err := os.ReadFile(filepath.Join(c.checkout, name))
	c.err = errors.Join(c.err, err)
	return data
}

// addTree adds every file of a tree, beneath a directory.
func (c *contents) addTree(dir string, tree fs.FS) {
	c.err = errors.Join(c.err, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(tree, name)
		c.add(path.Join(dir, name), 0o644, data)
		return err
	}))
}

// addCompletions adds scripts that ask the installed program, so they fit any version of it.
func (c *contents) addCompletions(bashName, zshName, fishName string) {
	var bash, zsh, fish bytes.Buffer
	root := &cobra.Command{Use: "petrel"}
	c.err = errors.Join(c.err, root.GenBashCompletionV2(&bash, true), root.GenZshCompletion(&zsh), root.GenFishCompletion(&fish, true))
	c.add(bashName, 0o644, bash.Bytes())
	c.add(zshName, 0o644, zsh.Bytes())
	c.add(fishName, 0o644, fish.Bytes())
}

func (c *contents) writeTar(out io.Writer, modified time.Time) error {
	if c.err != nil {
		return c.err
	}
	archive, written := tar.NewWriter(out), map[string]bool{".": true}
	var write func(file) error
	write = func(f file) error {
		if parent := path.Dir(f.name); !written[parent] {
			if err := write(file{name: parent, mode: fs.ModeDir | 0o755}); err != nil {
				return err
			}
		}
		written[f.name] = true
		header := &tar.Header{Name: f.name, Mode: int64(f.mode.Perm()), Size: int64(len(f.data)), Uid: f.owner, Gid: f.owner, ModTime: modified}
		if f.mode.IsDir() {
			header.Name += "/"
		}
		if f.mode&fs.ModeSticky != 0 {
			header.Mode |= 0o1000
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		_, err := archive.Write(f.data)
		return err
	}
	for _, f := range c.files {
		if err := write(f); err != nil {
			return err
		}
	}
	return archive.Close()
}

func (c *contents) writeTarGzip(out io.Writer, modified time.Time) error {
	zipped := gzip.NewWriter(out)
	return errors.Join(c.writeTar(zipped, modified), zipped.Close())
}

func (r *release) tarball(p program) error {
	c, dir := &contents{checkout: r.checkout}, p.name()+"/"
	if p.system == "windows" {
		c.add(dir+"petrel.exe", 0o755, p.binary)
	} else {
		c.add(dir+"petrel", 0o755, p.binary)
		c.addCompletions(dir+"completions/petrel.bash", dir+"completions/_petrel", dir+"completions/petrel.fish")
	}
	if p.system == "linux" {
		c.add(dir+"petrel.service", 0o644, c.source("packaging/petrel.service"))
	}
	c.add(dir+"alerts.yml", 0o644, c.source("packaging/alerts.yml"))
	c.add(dir+"LICENSE", 0o644, c.source("LICENSE"))
	return r.publish(p.name()+".tar.gz", func(out io.Writer) error { return c.writeTarGzip(out, p.time) })
}

var chartVersions = regexp.MustCompile(`(?m)^(version|appVersion): .*`)

// chart packs the Helm chart with the version that its image has.
func (r *release) chart(s stamp) error {
	var c contents
	c.addTree("petrel", os.DirFS(filepath.Join(r.checkout, "packaging/helm/petrel")))
	for i, f := range c.files {
		if f.name == "petrel/Chart.yaml" {
			c.files[i].data = chartVersions.ReplaceAll(f.data, []byte("${1}: "+s.version))
		}
	}
	return r.publish("petrel-"+s.version+".tgz", func(out io.Writer) error { return c.writeTarGzip(out, s.time) })
}
