package main

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const (
	// imageUser is the id that images without a distribution usually run as. The chart has it too.
	imageUser = 65532
	dataDir   = "var/lib/petrel"
)

// image writes an OCI layout in a tar file. It has Docker's manifest.json too, which older engines need.
func (r *release) image(p program) error {
	image, err := r.assemble(p)
	if err != nil {
		return err
	}
	dir, err := layout.Write(filepath.Join(r.scratch, p.name()), empty.Index)
	if err != nil {
		return err
	}
	tag := "petrel:" + p.version
	names := map[string]string{"org.opencontainers.image.ref.name": p.version, "io.containerd.image.name": "docker.io/library/" + tag}
	if err := dir.AppendImage(image, layout.WithAnnotations(names), layout.WithPlatform(v1.Platform{OS: p.system, Architecture: p.processor})); err != nil {
		return err
	}
	manifest, err := image.Manifest()
	if err != nil {
		return err
	}
	blob := func(d v1.Descriptor) string { return path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex) }
	forDocker, err := json.Marshal(tarball.Manifest{{Config: blob(manifest.Config), RepoTags: []string{tag}, Layers: []string{blob(manifest.Layers[0])}}})
	c := &contents{err: err}
	c.addTree(".", os.DirFS(string(dir)))
	c.add("manifest.json", 0o644, forDocker)
	return r.publish(p.name()+".oci.tar", func(out io.Writer) error { return c.writeTar(out, p.time) })
}

func (r *release) assemble(p program) (v1.Image, error) {
	var root bytes.Buffer
	if err := r.imageRoot(p).writeTarGzip(&root, p.time); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(root.Bytes())), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS: p.system, Architecture: p.processor, Created: v1.Time{Time: p.time}, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/usr/bin/petrel", "entrypoint"}, Env: []string{"PATH=/usr/bin"},
			User: fmt.Sprintf("%d:%[1]d", imageUser), WorkingDir: "/" + dataDir, Volumes: map[string]struct{}{"/" + dataDir: {}},
			ExposedPorts: map[string]struct{}{"61616/tcp": {}, "5672/tcp": {}, "61613/tcp": {}, "1883/tcp": {}, "61614/tcp": {}, "8161/tcp": {}},
			Labels: map[string]string{
				"org.opencontainers.image.title": "Petrel", "org.opencontainers.image.description": summary, "org.opencontainers.image.version": p.version,
				"org.opencontainers.image.source": homepage, "org.opencontainers.image.licenses": license,
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

func (r *release) imageRoot(p program) *contents {
	c := &contents{checkout: r.checkout}
	c.add("usr/bin/petrel", 0o755, p.binary)
	c.add("usr/share/doc/petrel/LICENSE", 0o644, c.source("LICENSE"))
	c.add("etc/passwd", 0o644, fmt.Appendf(nil, "root:x:0:0::/:/sbin/nologin\npetrel:x:%d:%[1]d::/%s:/sbin/nologin\n", imageUser, dataDir))
	c.add("etc/group", 0o644, fmt.Appendf(nil, "root:x:0:\npetrel:x:%d:\n", imageUser))
	c.add("etc/ssl/certs/ca-certificates.crt", 0o644, authorities())
	c.add("tmp", fs.ModeDir|fs.ModeSticky|0o777, nil)
	c.files = append(c.files, file{name: dataDir, mode: fs.ModeDir | 0o750, owner: imageUser})
	err := c.addTimeZones()
	c.err = errors.Join(c.err, err)
	return c
}

// authorities are Mozilla's, for databases, directories and token issuers. Those that are
// trusted only up to a date are left out, since PEM cannot say so.
func authorities() (text []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}

// addTimeZones adds Go's copy of the zones, so that TZ holds for cron schedules and the log.
func (c *contents) addTimeZones() error {
	goRoot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return err
	}
	zones, err := zip.OpenReader(filepath.Join(strings.TrimSpace(string(goRoot)), "lib/time/zoneinfo.zip"))
	if err != nil {
		return err
	}
	defer zones.Close()
	c.addTree("usr/share/zoneinfo", zones)
	return nil
}
