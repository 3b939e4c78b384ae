package openwire

import (
	"crypto/rand"
	"fmt"
	"strings"

	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

// alias gives a connection's temporary destinations other names at the broker. Artemis
// deletes a lost socket's by name whenever it notices the loss, which may be long after
// they were restored, and tells no consumer. The zero alias changes nothing.
type alias struct{ ours, theirs string }

// Java's client takes what follows a name's last colon for a number, so that part stays.
func newAlias(id wire.ConnectionID) alias {
	return alias{ours: string(id) + ":", theirs: string(id) + "-" + rand.Text()[:8] + ":"}
}

func (a alias) toWire(d driver.Destination) wire.Destination {
	return wire.Destination{Kind: destinationCodes[d.Kind], Name: renamed(d, a.ours, a.theirs)}
}

func (a alias) restore(d *driver.Destination) { d.Name = renamed(*d, a.theirs, a.ours) }

func renamed(d driver.Destination, from, to string) string {
	if from != "" && (d.Kind == driver.TempQueue || d.Kind == driver.TempTopic) && strings.HasPrefix(d.Name, from) {
		return to + d.Name[len(from):]
	}
	return d.Name
}

// checkArtemisConsumer refuses the composites that Artemis mishandles. It makes a
// consumer of each part, and finds that by the exact name in a pull or an
// acknowledgement. A browser would end with its first part.
func checkArtemisConsumer(spec driver.ConsumerSpec) error {
	name := spec.Destination.Name
	if strings.Contains(name, ",") && (spec.Prefetch == 0 || spec.Browser || drivers.HasWildcard(name)) {
		return fmt.Errorf("%w: Artemis lacks prefetch 0, browsing and wildcards in a composite destination", driver.ErrUnsupported)
	}
	return nil
}

// checkArtemisSend refuses a composite of a queue and a topic with one name. They
// are one address there, and the queue is not made while the topic has a subscriber.
func checkArtemisSend(d driver.Destination) error {
	if !strings.Contains(d.Name, "://") {
		return nil
	}
	schemes := map[string]string{}
	for part := range strings.SplitSeq(d.Name, ",") {
		scheme, name, stated := strings.Cut(part, "://")
		if !stated {
			scheme, name = "", part
		}
		if other, seen := schemes[name]; seen && other != scheme {
			return fmt.Errorf("%w: Artemis cannot keep a queue and a topic apart that are both named %s", driver.ErrUnsupported, name)
		}
		schemes[name] = scheme
	}
	return nil
}
