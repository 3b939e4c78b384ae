package console

import (
	"encoding/xml"

	"github.com/petrel/petrel/broker/address"
)

// xmlPath is where ActiveMQ's console has the pages that Telegraf and Datadog read.
const xmlPath = "/admin/xml/"

type xmlDestination struct {
	Name  string `xml:"name,attr"`
	Stats struct {
		Size      int64  `xml:"size,attr"`
		Consumers int    `xml:"consumerCount,attr"`
		Enqueued  uint64 `xml:"enqueueCount,attr"`
		Dequeued  uint64 `xml:"dequeueCount,attr"`
	} `xml:"stats"`
}

type xmlSubscriber struct {
	ClientID    string `xml:"clientId,attr"`
	Name        string `xml:"subscriptionName,attr"`
	Connection  string `xml:"connectionId,attr"`
	Destination string `xml:"destinationName,attr"`
	Selector    string `xml:"selector,attr"`
	Active      string `xml:"active,attr"`
	Stats       struct {
		Pending    int64  `xml:"pendingQueueSize,attr"`
		InFlight   int    `xml:"dispatchedQueueSize,attr"`
		Dispatched uint64 `xml:"dispatchedCounter,attr"`
		Enqueued   uint64 `xml:"enqueueCounter,attr"`
		Dequeued   uint64 `xml:"dequeueCounter,attr"`
	} `xml:"stats"`
}

func destinationsPage(kind address.Kind) func(*request) error {
	return func(r *request) error {
		var rows []xmlDestination
		for _, d := range newInventory(r).destinations() {
			if d.Address.Kind == kind {
				row := xmlDestination{Name: d.Address.Name}
				row.Stats.Size, row.Stats.Consumers = d.Messages, d.Consumers
				row.Stats.Enqueued, row.Stats.Dequeued = d.Enqueued, dequeued(d.Counts)
				rows = append(rows, row)
			}
		}
		return replyXML(r, kind.String(), rows)
	}
}

// subscribersPage lists the durable subscriptions.
func subscribersPage(r *request) error {
	var rows []xmlSubscriber
	for _, s := range newInventory(r).subscribers() {
		if s.Subscription == "" {
			continue
		}
		row := xmlSubscriber{
			ClientID: s.ClientID, Name: s.Subscription, Connection: s.connectionID(), Destination: s.Destination.Name, Selector: s.Selector, Active: "no",
		}
		if s.active {
			row.Active = "yes"
		}
		row.Stats.Pending, row.Stats.InFlight = s.Waiting, s.InFlight
		row.Stats.Dispatched, row.Stats.Enqueued, row.Stats.Dequeued = s.Delivered, s.enqueued, s.Settled
		rows = append(rows, row)
	}
	return replyXML(r, "subscriber", rows)
}

// replyXML writes an element for each row, inside one that is named for their plural.
func replyXML[T any](r *request, element string, rows []T) error {
	r.w.Header().Set("Content-Type", "text/xml; charset=utf-8")
	out, root := xml.NewEncoder(r.w), xml.StartElement{Name: xml.Name{Local: element + "s"}}
	out.Indent("", "  ")
	// A client that has left cannot be told.
	_ = out.EncodeToken(root)
	_ = out.EncodeElement(rows, xml.StartElement{Name: xml.Name{Local: element}})
	_ = out.EncodeToken(root.End())
	_ = out.Close()
	return nil
}
