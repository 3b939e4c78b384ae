package console

import "net/http"

// Reloaded is the answer to a reload.
type Reloaded struct {
	// NeedRestart names the changed settings that were not applied.
	NeedRestart []string `json:"needRestart"`
}

// reload works on a standby too.
func (c *Console) reload(r *request) error {
	if err := r.decode(&struct{}{}); err != nil {
		return err
	}
	if err := r.needEverywhere(admin); err != nil {
		return err
	}
	if c.config.Reload == nil {
		return refuse(http.StatusNotImplemented, "this broker has no files to reload")
	}
	c.log.Info("reload requested", "user", r.name(), "from", r.RemoteAddr)
	names, err := c.config.Reload()
	if err != nil {
		return refusal{http.StatusUnprocessableEntity, err}
	}
	return r.reply(Reloaded{append([]string{}, names...)})
}
