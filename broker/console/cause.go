package console

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/internal/wellknown"
)

// Dead letters are one group if their causes differ only in ids and times. A group
// is deleted as a whole, so a number that may be a status code is never taken for an id.

const (
	// maxCause is how much of a cause is shown and masked. Beyond it, causes must be equal.
	maxCause = 1000
	noCause  = "No cause was recorded"
	masked   = "#"
	// firstEphemeralPort is the lowest that a system gives to an outgoing connection.
	firstEphemeralPort = 32768
)

var (
	timeForm = regexp.MustCompile(`^(\d{4}-\d\d-\d\d(T\d\d.*)?|\d\d?:\d\d(:\d\d(\.\d+)?)?(Z|[-+][\d:]+)?|((\d+\.)?\d+(ns|[uµ]s|ms|s|m|h))+)$`)
	// idForm is a UUID, a long number or a hash.
	idForm = regexp.MustCompile(`(?i)[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|^(\d{7,}|[\da-f]{8,})$`)
	// A long word is random, as a ULID is, if it has digits in three places. Http2Status503Exception has not.
	longWord        = regexp.MustCompile(`(?i)^([a-z]+_)?[a-z\d]{20,}$`)
	scatteredDigits = regexp.MustCompile(`\d\D+\d+\D+\d`)
	// idName is a label such as order_id or traceId.
	idName      = regexp.MustCompile(`([-_.](?i:id)|[a-z\d]I[dD])$`)
	hostAndPort = regexp.MustCompile(`^(\d+\.\d+\.\d+\.\d+:)(\d{5})$`)
	// stackFrames are those of Java, .NET, JavaScript and Go. A "Caused by" between them is part of the cause.
	stackFrames = regexp.MustCompile(`(?m)\n[ \t]+(at (\S+(\(.*\))?|.*:(line )?\d+\)?)|\.\.\. \d+ more)\r?$|\ngoroutine \d(?s:.*)`)

	// A number is a code after one of codeLabels, an id after one of idLabels, and a time before one of timeUnits.
	codeLabels = setOf("http status code error err errno sqlstate state exit signal rc hresult returned")
	idLabels   = setOf("id uuid guid key ref reference order customer user account invoice payment transaction tx event job task " +
		"item product sku shipment parcel ticket booking cart record row entity document tenant device session trace offset")
	timeUnits = setOf("ns ms millis milliseconds s sec secs second seconds min minute minutes hour hours")
)

func setOf(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}

// causeOf returns a dead letter's cause, with # for each id and time.
func causeOf(m *broker.Message) string {
	cause, _ := m.Property(wellknown.DeadLetterCause).(string)
	// ActiveMQ's clients put their whole redelivery policy before the application's error.
	if before, policy, found := strings.Cut(cause, ":RedeliveryPolicy {"); found {
		_, inner, _ := strings.Cut(policy, ", cause:")
		cause = inner
		if inner == "" || inner == "null" {
			cause = before
		}
	}
	cause = strings.TrimPrefix(cause, "java.lang.Throwable: ")
	if strings.Contains(cause, "\n") {
		cause = stackFrames.ReplaceAllString(cause, "")
	}
	if len(cause) > maxCause {
		return fmt.Sprintf("%s… (%08x)", mask(cause[:maxCause]), crc32.ChecksumIEEE([]byte(cause[maxCause:])))
	}
	return cmp.Or(mask(cause), noCause)
}

func mask(cause string) string {
	rest := strings.Join(strings.Fields(strings.ToValidUTF8(cause, "")), " ")
	var out strings.Builder
	hasCode := labelsACode(rest)
	for label := ""; rest != ""; {
		var gap, word string
		gap, word, rest = nextWord(rest)
		out.WriteString(gap)
		if strings.ContainsFunc(word, unicode.IsDigit) {
			_, unit, _ := nextWord(rest)
			out.WriteString(maskWord(label, gap, word, unit, hasCode))
		} else {
			out.WriteString(word)
		}
		label = word
	}
	return out.String()
}

// nextWord splits off what precedes a word, and the word. Punctuation inside a word
// belongs to it, but for a colon before its first digit, as in "status:503".
func nextWord(text string) (gap, word, rest string) {
	isAlphanumeric := func(c rune) bool { return unicode.IsLetter(c) || unicode.IsDigit(c) }
	start := strings.IndexFunc(text, isAlphanumeric)
	if start < 0 {
		return text, "", ""
	}
	end, hasDigit := start, false
	for i, c := range text[start:] {
		hasDigit = hasDigit || unicode.IsDigit(c)
		if isAlphanumeric(c) {
			end = start + i + len(string(c))
		} else if !strings.ContainsRune("-_.+", c) && (c != ':' || !hasDigit) {
			break
		}
	}
	return text[:start], text[start:end], text[end:]
}

func isCodeLabel(word string) bool {
	lower := strings.ToLower(word)
	return codeLabels[lower] || strings.HasSuffix(lower, "code")
}

// labelsACode reports whether a cause says which of its numbers is the code, as in "order 402: HTTP 503".
func labelsACode(rest string) bool {
	for label := ""; rest != ""; {
		_, word, after := nextWord(rest)
		if isCodeLabel(label) && isErrorStatus(word) {
			return true
		}
		label, rest = word, after
	}
	return false
}

func isErrorStatus(word string) bool {
	n, _ := strconv.Atoi(word)
	return len(word) == 3 && n >= http.StatusBadRequest && http.StatusText(n) != ""
}

// maskWord judges a word with a digit by its form, and by the words on either side of it.
func maskWord(label, gap, word, unit string, hasCode bool) string {
	lower := strings.ToLower(label)
	namesID := lower == "id" || idName.MatchString(label)
	switch {
	case timeForm.MatchString(word):
		return masked
	case isCodeLabel(label):
		return word
	case idForm.MatchString(word), longWord.MatchString(word) && scatteredDigits.MatchString(word), timeUnits[unit], strings.HasSuffix(gap, "#"):
		return masked
	case namesID && strings.Trim(gap, ` =:"'([`) == "":
		return masked
	case idLabels[lower] && strings.Trim(gap, ` ="'`) == "" && (hasCode || !isErrorStatus(word)): // not "order: 503" or "payment 402"
		return masked
	case gap == "/" && idLabels[strings.TrimSuffix(lower, "s")]: // a path, as in /orders/17
		return masked
	}
	if found := hostAndPort.FindStringSubmatch(word); found != nil {
		if port, _ := strconv.Atoi(found[2]); port >= firstEphemeralPort {
			return found[1] + masked
		}
	}
	return word
}
