package console

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/petrel/petrel/broker/store/snapshot"
)

// TotalsHeader holds the [snapshot.Totals] of an export, as JSON.
const TotalsHeader = "Petrel-Totals"

// export goes through a local file, so that a slow client does not keep the
// store from reclaiming space.
func (c *Console) export(r *request) error {
	if err := r.decode(new(struct{})); err != nil {
		return err
	}
	if err := r.needEverywhere(read, admin); err != nil {
		return err
	}
	settings := c.broker.Config()
	live, ok := settings.Store.(*snapshot.Live)
	if !ok {
		return refuse(http.StatusNotImplemented, "this broker cannot be exported while it runs: its store is not a snapshot.Live")
	}
	if !c.exporting.TryLock() {
		return refuse(http.StatusConflict, "another export is under way")
	}
	defer c.exporting.Unlock()
	file, err := os.CreateTemp("", "petrel-export-*.jsonl")
	if err != nil {
		return err
	}
	// Where an open file can be removed, not even a crash leaves it behind.
	if os.Remove(file.Name()) != nil {
		defer os.Remove(file.Name())
	}
	defer file.Close()

	began := time.Now()
	summary, err := live.ExportAs(r.Context(), file, cmp.Or(settings.Name, "localhost"))
	if err != nil {
		return fmt.Errorf("export to the broker's temporary directory: %w", err)
	}
	c.log.Info("console export", "messages", summary.Messages, "took", time.Since(began), "user", r.name(), "from", r.RemoteAddr)
	counted, err := json.Marshal(summary.Totals)
	if err != nil {
		return err
	}
	r.w.Header().Set(TotalsHeader, string(counted))
	r.w.Header().Set("Content-Type", "application/jsonl")
	http.ServeContent(r.w, r.Request, "", time.Time{}, file)
	return nil
}
