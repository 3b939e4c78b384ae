package console

import (
	"bufio"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/petrel/petrel/broker"
)

// exposition writes Prometheus's text format. It ignores errors, since a client that has left cannot be told.
type exposition struct{ *bufio.Writer }

// family is a metric that has a series for each T.
type family[T any] struct {
	name, help string
	value      func(*T) float64
}

func writeFamilies[T any](e exposition, items []T, labels func(*T) []string, families []family[T]) {
	if len(items) == 0 {
		return
	}
	labelSets := make([]string, len(items))
	for i := range items {
		labelSets[i] = labelSet(labels(&items[i]))
	}
	for _, f := range families {
		e.heading(f.name, f.help)
		for i := range items {
			e.series(f.name, labelSets[i], f.value(&items[i]))
		}
	}
}

func (e exposition) single(name, help string, value float64, labels ...string) {
	e.heading(name, help)
	e.series(name, labelSet(labels), value)
}

func (e exposition) histogram(name, help string, h broker.Histogram) {
	e.typedHeading(name, help, "histogram")
	var total float64
	for i, count := range h.Counts {
		bound := "+Inf"
		if i < len(h.Bounds) {
			bound = strconv.FormatFloat(h.Bounds[i].Seconds(), 'f', -1, 64)
		}
		total += float64(count)
		e.series(name+"_bucket", labelSet([]string{"le", bound}), total)
	}
	e.series(name+"_sum", "", h.Sum.Seconds())
	e.series(name+"_count", "", total)
}

func (e exposition) heading(name, help string) {
	kind := "gauge"
	if strings.HasSuffix(name, "_total") {
		kind = "counter"
	}
	e.typedHeading(name, help, kind)
}

func (e exposition) typedHeading(name, help, kind string) {
	fmt.Fprintf(e, "# HELP petrel_%[1]s %[2]s\n# TYPE petrel_%[1]s %[3]s\n", name, help, kind)
}

func (e exposition) series(name, labelSet string, value float64) {
	line := append(e.AvailableBuffer(), "petrel_"...)
	line = append(append(line, name...), labelSet...)
	line = strconv.AppendFloat(append(line, ' '), value, 'f', -1, 64)
	_, _ = e.Write(append(line, '\n'))
}

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// labelSet takes names and values in turn.
func labelSet(pairs []string) string {
	if len(pairs) == 0 {
		return ""
	}
	set := make([]byte, 1, 128)
	set[0] = '{'
	for pair := range slices.Chunk(pairs, 2) {
		set = append(append(set, pair[0]...), `="`...)
		set = append(append(set, labelEscapes.Replace(strings.ToValidUTF8(pair[1], "\uFFFD"))...), `",`...)
	}
	set[len(set)-1] = '}'
	return string(set)
}

func flag(on bool) float64 {
	if on {
		return 1
	}
	return 0
}
