package openwire

import (
	"fmt"
	"strings"

	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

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
