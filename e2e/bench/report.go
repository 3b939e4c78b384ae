package main

import (
	"fmt"
	"html"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// figure rounds to three significant digits, which is more than a run repeats.
func figure(v float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64)
	return humanize.Commaf(rounded)
}

func markdown(tables []table) string {
	var text strings.Builder
	for _, t := range tables {
		fmt.Fprintf(&text, "### %s\n\n| | %s | %s | Times better |\n|---|--:|--:|--:|\n", t.Title, t.Ours, t.Theirs)
		for _, line := range t.Lines {
			fmt.Fprintf(&text, "| %s (%s) | %s | %s | %s |\n", line.Label, line.Unit, figure(line.Ours), figure(line.Theirs), figure(line.Times))
		}
		text.WriteString("\n")
	}
	return text.String()
}

// chart draws each ratio as a bar on a logarithmic axis, to the right of 1 where Petrel wins.
func chart(tables []table) string {
	const width, rowHeight, labelEnd, parity, perDecade = 860, 22, 270, 390, 190
	x := func(times float64) float64 { return parity + perDecade*math.Log10(min(max(times, 0.3), 200)) }
	var body strings.Builder
	y := 34
	for _, t := range tables {
		if !t.charted {
			continue
		}
		y += rowHeight
		fmt.Fprintf(&body, `<text x="12" y="%d" font-weight="bold">%s</text>`+"\n", y, html.EscapeString(t.Title))
		y += rowHeight / 2
		for _, tick := range []float64{0.5, 1, 2, 5, 10, 20, 50, 100} {
			end := y + len(t.Lines)*rowHeight
			fmt.Fprintf(&body, `<path d="M%.1f %dV%d" stroke="#d0d7de"/><text x="%.1f" y="%d" text-anchor="middle" font-size="11" fill="#57606a">%v×</text>`+"\n",
				x(tick), y, end, x(tick), end+12, tick)
		}
		for _, line := range t.Lines {
			colour := "#1f6feb"
			if line.Times < 1 {
				colour = "#d1600a"
			}
			left, right := min(parity, x(line.Times)), max(parity, x(line.Times))
			fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%.1f" y="%d" width="%.1f" height="14" fill="%s"/><text x="%.1f" y="%d">%s×</text>`+"\n",
				labelEnd, y+15, html.EscapeString(line.Label), left, y+4, right-left, colour, right+6, y+15, figure(line.Times))
			y += rowHeight
		}
		y += rowHeight
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="24" font-size="15">How many times better Petrel is, with 1 KiB bodies (logarithmic; orange is where it loses)</text>
%s</svg>
`, width, y, &body)
}
