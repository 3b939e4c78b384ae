package console

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/petrel/petrel/e2e/peer"
)

func TestTheOverviewShowsALinkGoDown(t *testing.T) {
	b, far := startBrowser(t), peer.PetrelWith(t, []string{"--name", "far"})
	link := fmt.Sprintf(`<networkConnectors><networkConnector name="south" uri="static:(%s)"/></networkConnectors>`, far.URL("tcp"))
	b.do(chromedp.Navigate(startBroker(b, peer.Configured(t, link)...).site))
	b.see("td", "south")
	b.see("td .pill.good", "up")
	far.Kill()
	b.see("td .pill.bad", "down")
	b.see("td", "connection refused")
	b.requireNoComplaints()
}
