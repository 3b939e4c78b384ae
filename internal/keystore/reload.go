package keystore

import (
	"log/slog"
	"os"
	"sync"
)

// Reloader follows files as they are replaced. Goroutines may share it.
type Reloader struct {
	files Files
	log   *slog.Logger

	mu       sync.Mutex
	seen     [3]os.FileInfo
	material Material
}

// NewReloader loads the files for the first time.
func NewReloader(files Files, log *slog.Logger) (*Reloader, error) {
	r := &Reloader{files: files, log: log}
	r.changedLocked()
	var err error
	r.material, err = files.Load()
	return r, err
}

// Current reads the files again if one has changed. While they do not load, as
// when a certificate is renewed ahead of its key, the last good set stays.
func (r *Reloader) Current() Material {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.changedLocked() {
		return r.material
	}
	material, err := r.files.Load()
	if err != nil {
		r.log.Warn("TLS files changed but cannot be used; keeping the previous ones", "error", err)
		return r.material
	}
	r.log.Info("TLS files reloaded", "keyStore", r.files.KeyStore, "trustStore", r.files.TrustStore)
	r.material = material
	return material
}

func (r *Reloader) changedLocked() (changed bool) {
	for i, path := range [...]string{r.files.KeyStore, r.files.KeyFile, r.files.TrustStore} {
		if path == "" {
			continue
		}
		now, _ := os.Stat(path) // a missing file is a change, which Load explains
		changed = changed || !sameVersion(r.seen[i], now)
		r.seen[i] = now
	}
	return changed
}

func sameVersion(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size()
}
