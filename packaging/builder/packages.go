package main

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/goreleaser/nfpm/v2"
	"github.com/goreleaser/nfpm/v2/deb"
	"github.com/goreleaser/nfpm/v2/files"
	"github.com/goreleaser/nfpm/v2/rpm"
)

// distribution is what differs between the two kinds of package.
type distribution struct {
	packager nfpm.Packager
	// useradd is the package that has that command.
	useradd, zshDir, licenseName string
}

func (r *release) packages(p program) error {
	return errors.Join(
		r.linuxPackage(p, distribution{deb.Default, "passwd", "/usr/share/zsh/vendor-completions", "/usr/share/doc/petrel/copyright"}),
		r.linuxPackage(p, distribution{rpm.DefaultRPM, "/usr/sbin/useradd", "/usr/share/zsh/site-functions", "/usr/share/licenses/petrel/LICENSE"}),
	)
}

func (r *release) linuxPackage(p program, d distribution) error {
	c := &contents{checkout: r.checkout}
	c.add("/usr/bin/petrel", 0o755, p.binary)
	c.add("/usr/lib/systemd/system/petrel.service", 0o644, bytes.ReplaceAll(c.source("packaging/petrel.service"), []byte("/usr/local/bin/"), []byte("/usr/bin/")))
	c.add("/etc/default/petrel", 0o600, c.source("packaging/linux/default"))
	c.add("/etc/petrel", fs.ModeDir|0o750, nil)
	c.add("/etc/petrel/activemq.xml", 0o644, c.source("packaging/linux/activemq.xml"))
	c.add("/usr/share/petrel", fs.ModeDir|0o755, nil)
	c.add("/usr/share/petrel/alerts.yml", 0o644, c.source("packaging/alerts.yml"))
	c.add(d.licenseName, 0o644, c.source("LICENSE"))
	c.addCompletions("/usr/share/bash-completion/completions/petrel", d.zshDir+"/_petrel", "/usr/share/fish/vendor_completions.d/petrel.fish")
	staged, err := r.stage(c)
	if err != nil {
		return err
	}
	scripts := filepath.Join(r.checkout, "packaging/linux")
	info := nfpm.WithDefaults(&nfpm.Info{
		Name: "petrel", Version: p.version, Arch: p.processor, MTime: p.time, Section: "net", Priority: "optional",
		Maintainer: "Petrel's maintainers <" + homepage + ">", Description: summary, Homepage: homepage, License: license, DisableGlobbing: true,
		Overridables: nfpm.Overridables{
			Contents: staged, Depends: []string{d.useradd}, RPM: nfpm.RPM{BuildHost: "localhost"},
			Scripts: nfpm.Scripts{PostInstall: filepath.Join(scripts, "after-install"), PreRemove: filepath.Join(scripts, "before-removal")},
		},
	})
	return r.publish(d.packager.ConventionalFileName(info), func(out io.Writer) error { return d.packager.Package(info, out) })
}

// stage puts the files on disk, where nfpm reads them. An upgrade keeps the changes to those in /etc.
func (r *release) stage(c *contents) (staged files.Contents, err error) {
	err = c.err
	for i, f := range c.files {
		entry := &files.Content{Destination: f.name, Type: files.TypeDir, FileInfo: &files.ContentFileInfo{Mode: f.mode.Perm()}}
		if !f.mode.IsDir() {
			entry.Type, entry.Source = files.TypeFile, filepath.Join(r.scratch, strconv.Itoa(i))
			if strings.HasPrefix(f.name, "/etc/") {
				entry.Type = files.TypeConfigNoReplace
			}
			err = errors.Join(err, os.WriteFile(entry.Source, f.data, 0o600))
		}
		staged = append(staged, entry)
	}
	return staged, err
}
