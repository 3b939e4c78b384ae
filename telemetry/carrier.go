package telemetry

import (
	"strings"

	"github.com/petrel/petrel/jms"
)

// A JMS property's name must be a Java identifier. The spelling of a hyphen is
// that of OpenTelemetry's Java agent, so each side reads the other's context.
var (
	toProperty   = strings.NewReplacer("-", "__dash__", ".", "__dot__")
	fromProperty = strings.NewReplacer("__dash__", "-", "__dot__", ".")
)

func propertyOf(field string) string {
	if !strings.ContainsAny(field, "-.") {
		return field // Replace would copy it
	}
	return toProperty.Replace(field)
}

// carrier shows a message's properties to a propagator.
type carrier struct{ message *jms.Message }

func (c carrier) Get(key string) string {
	value, _ := c.message.Properties[propertyOf(key)].(string)
	return value
}

func (c carrier) Set(key, value string) { c.message.SetProperty(propertyOf(key), value) }

func (c carrier) Keys() []string {
	keys := make([]string, 0, len(c.message.Properties))
	for name := range c.message.Properties {
		keys = append(keys, fromProperty.Replace(name))
	}
	return keys
}
