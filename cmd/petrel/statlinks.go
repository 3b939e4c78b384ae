package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/petrel/petrel/broker"
)

func describeLinks(page *table, links []broker.LinkStats) {
	for _, l := range links {
		direction, state := "from", "down"
		switch {
		case l.Duplex:
			direction = "with"
		case l.Dialed:
			direction = "to"
		}
		if l.Up {
			state = "up"
		}
		page.row("Link", strings.TrimSuffix(fmt.Sprintf("%s %s %s: %s since %s; %s forwarded, %s received; %s",
			l.Name, direction, strings.TrimSpace(l.Peer+" "+l.Address), state, l.Since.Local().Format(time.DateTime),
			humanize.Comma(int64(l.Forwarded)), humanize.Comma(int64(l.Received)), l.Error), "; "))
	}
}
