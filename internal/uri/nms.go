package uri

import (
	"regexp"
	"strings"
)

// nmsPattern is the scheme that NMS, the .NET client, puts before an address.
var nmsPattern = regexp.MustCompile(`(?i)^\s*activemq:`)

// nmsNames turns the options of NMS into those of the Java client, but for
// their letter case, which NMS disregards.
var nmsNames = []struct{ nms, java string }{
	{"connection.asyncsend", "jms.useAsyncSend"},
	{"nms.asyncsend", "jms.useAsyncSend"},
	{"connection.", "jms."},
	{"nms.", "jms."},
	{"transport.", ""},
}

// parseNMS reads what follows "activemq:", where "//host" means "tcp://host".
func parseNMS(text string) (URI, error) {
	if strings.HasPrefix(text, "//") {
		text = "tcp:" + text
	}
	u, err := parse(text, 0)
	u.renameNMSOptions()
	return u, err
}

func (u *URI) renameNMSOptions() {
	u.foldCase = true
	for i, given := range u.options {
		for _, name := range nmsNames {
			if n := len(name.nms); len(given.name) >= n && strings.EqualFold(given.name[:n], name.nms) {
				u.options[i].name = name.java + given.name[n:]
				break
			}
		}
	}
	for i := range u.Components {
		u.Components[i].renameNMSOptions()
	}
}
