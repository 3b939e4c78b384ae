package console

import (
	"fmt"
	"net/http"

	"github.com/petrel/petrel/broker"
)

// addProbes adds the paths that need no login. So they tell a stranger no addresses or
// other details: the log and the admin API have the cause.
func (c *Console) addProbes(mux *http.ServeMux) {
	probe := func(path, passed, failed string, check func(broker.Health) error) {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			health := c.broker.Health()
			switch {
			case check(health) == nil:
				fmt.Fprintln(w, passed)
			case health.Live != nil:
				c.hung.Do(func() { c.log.Error("only a restart can help this broker", "cause", health.Live) })
				http.Error(w, "the broker needs a restart", http.StatusServiceUnavailable)
			case health.Store != nil:
				http.Error(w, "the store cannot be used", http.StatusServiceUnavailable)
			default:
				http.Error(w, failed, http.StatusServiceUnavailable)
			}
		})
	}
	probe("/healthz", "ok", "", func(h broker.Health) error { return h.Live })
	probe("/readyz", "ready", broker.ErrNotServing.Error(), func(h broker.Health) error { return h.Ready })
	probe("/syncz", "in sync", "the broker is recovering or catching up", func(h broker.Health) error { return h.Synced })
}
