package mqtt

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// MaxTopicLength is the longest topic name or filter, in bytes.
const MaxTopicLength = 1<<16 - 1

// CheckTopic reports why a message cannot be published to topic.
func CheckTopic(topic string) error {
	if strings.ContainsAny(topic, "+#") {
		return fmt.Errorf("%w: cannot publish to %.100q, which has a wildcard", ErrMalformed, topic)
	}
	return checkText(topic)
}

// CheckFilter reports why filter is not a topic filter.
func CheckFilter(filter string) error {
	ended := false
	for level := range strings.SplitSeq(filter, "/") {
		if ended || len(level) > 1 && strings.ContainsAny(level, "+#") {
			return fmt.Errorf("%w: in the filter %.100q a wildcard must be a whole level, and # the last", ErrMalformed, filter)
		}
		ended = level == "#"
	}
	return checkText(filter)
}

func checkText(topic string) error {
	if topic == "" || len(topic) > MaxTopicLength || !utf8.ValidString(topic) || strings.IndexByte(topic, 0) >= 0 {
		return fmt.Errorf("%w: a topic is 1 to %d bytes of UTF-8 without NUL", ErrMalformed, MaxTopicLength)
	}
	return nil
}

// Matches reports whether a subscription to filter receives topic.
func Matches(filter, topic string) bool {
	if strings.HasPrefix(topic, "$") && StartsWithWildcard(filter) {
		return false
	}
	topicLeft := true
	for wanted := range strings.SplitSeq(filter, "/") {
		if wanted == "#" {
			return true
		}
		if !topicLeft {
			return false
		}
		var level string
		level, topic, topicLeft = strings.Cut(topic, "/")
		if wanted != "+" && wanted != level {
			return false
		}
	}
	return !topicLeft
}

// StartsWithWildcard reports whether the first level of filter is + or #.
func StartsWithWildcard(filter string) bool {
	return strings.HasPrefix(filter, "+") || strings.HasPrefix(filter, "#")
}

// Translate turns an MQTT topic or filter into a JMS name, or the reverse. As
// in ActiveMQ, "/" changes places with ".", "+" with "*" and "#" with ">", so
// no two topics share a name.
func Translate(name string) string { return translator.Replace(name) }

var translator = strings.NewReplacer("/", ".", ".", "/", "+", "*", "*", "+", "#", ">", ">", "#")
