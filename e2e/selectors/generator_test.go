package selectors

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/petrel/petrel/jms"
)

// generator makes messages and selectors. It keeps clear of the cases in
// TestDeliberateDifferences.
type generator struct{ *rand.Rand }

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

var words = []string{"", "a", "ab", "abc", "Abc", "b_c", "50%", "it's", "été", "a.c", "7"}

func (g generator) number() any {
	n := g.IntN(13) - 4
	return pick[any](g, int32(n), int32(n), int64(n), int64(n)<<33, float64(n), float64(n)+0.5)
}

// message has properties of one type each, of which some may be absent, and
// "mixed", which may be of any type.
func (g generator) message(id int) *jms.Message {
	m := jms.NewTextMessage(fmt.Sprint(id))
	m.Type, m.CorrelationID = pick(g, "", "order", "refund"), pick(g, words...)
	m.Properties = jms.Properties{"always": g.number()}
	for _, p := range []struct {
		name  string
		value any
	}{
		{"x", g.number()}, {"y", g.number()}, {"tiny", int8(g.IntN(9))}, {"small", int16(g.IntN(9))},
		{"single", float32(g.IntN(9)) / 4}, {"s", pick(g, words...)}, {"flag", g.IntN(2) == 0},
		{"mixed", pick[any](g, g.number(), pick(g, words...), true)},
	} {
		if g.IntN(4) > 0 {
			m.Properties[p.name] = p.value
		}
	}
	return m
}

func (g generator) numberLiteral() string {
	return pick(g, "0", "1", "2", "3", "5", "8", "-1", "+2", "1.5", "2.25", ".5", "3.", "25e-1", "0x4", "07", "6L", "8589934592")
}

func (g generator) stringLiteral() string {
	return "'" + strings.ReplaceAll(pick(g, words...), "'", "''") + "'"
}

// arithmetic uses only the names given.
func (g generator) arithmetic(depth int, names ...string) string {
	if depth == 0 {
		return pick(g, g.numberLiteral(), pick(g, names...), pick(g, names...))
	}
	a, b := g.arithmetic(depth-1, names...), g.arithmetic(g.IntN(depth), names...)
	return pick(g, a, a+" + "+b, a+" - "+b, "("+a+" + "+b+") * 3", a+" * 2", a+" / "+pick(g, "2", "4.0"), "("+a+")")
}

func (g generator) anyNumber() string {
	return g.arithmetic(g.IntN(3), "x", "y", "always", "JMSPriority", "(tiny + 0)", "(small - 1)", "(single * 1)", "absent")
}

func (g generator) not() string { return pick(g, "", "NOT ") }

func (g generator) test() string {
	text := pick(g, "s", "s", "JMSType", "JMSCorrelationID")
	switch g.IntN(10) {
	case 0, 1:
		return g.anyNumber() + pick(g, " < ", " <= ", " > ", " >= ") + g.anyNumber()
	case 2:
		return g.anyNumber() + pick(g, " = ", " <> ") + g.arithmetic(g.IntN(2), "always")
	case 3:
		return g.anyNumber() + " " + g.not() + "BETWEEN " + g.anyNumber() + " AND " + g.anyNumber()
	case 4:
		return text + pick(g, " = ", " <> ") + g.stringLiteral()
	case 5:
		return pick(g, text, "mixed") + " " + g.not() + "IN (" + g.stringLiteral() + ", " + g.stringLiteral() + ", 'order')"
	case 6:
		return pick(g, text, "mixed") + " " + g.not() + "LIKE " +
			pick(g, "'%'", "'_'", "'a%'", "'%c'", "'_b%'", "'a.c'", "'%_%_%'", "'_t_'", "'%r%r'", `'%\%' ESCAPE '\'`, "'b!_c' ESCAPE '!'")
	case 7:
		return pick(g, "x", "s", "flag", "mixed", "JMSType", "absent") + " IS " + g.not() + "NULL"
	case 8:
		return pick(g, "mixed", "tiny", "small", "single") + pick(g, " = "+g.stringLiteral(), " = "+g.numberLiteral(), " > "+g.numberLiteral(), " = TRUE")
	}
	return pick(g, "flag", "NOT flag", "flag = FALSE", "flag <> true", "TRUE", "false", "-x < 1",
		"JMSDeliveryMode = 'PERSISTENT'", "JMSTimestamp > 0", "JMSMessageID LIKE 'ID:%'", "REGEX('^a.*c$', JMSCorrelationID)")
}

func (g generator) selector(depth int) string {
	if depth == 0 {
		return g.test()
	}
	a, b := g.selector(depth-1), g.selector(g.IntN(depth))
	return pick(g, a+" AND "+b, a+" or "+b, "("+a+" OR "+b+")", "NOT ("+a+")", "NOT ("+a+" AND "+b+")")
}
