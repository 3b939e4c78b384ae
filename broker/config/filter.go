package config

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
)

// addressRange is the addresses from first to last, both included.
type addressRange struct{ first, last netip.Addr }

func (r addressRange) contains(a netip.Addr) bool {
	return r.first.Compare(a) <= 0 && a.Compare(r.last) <= 0
}

// addressFilter is Jetty's InetAccessHandler.
type addressFilter struct{ included, excluded []addressRange }

// admits lets an exclusion win, and admits everybody else if nothing is included.
func (f *addressFilter) admits(client netip.Addr) bool {
	matches := func(r addressRange) bool { return r.contains(client.Unmap().WithZone("")) }
	return !slices.ContainsFunc(f.excluded, matches) && (f.included == nil || slices.ContainsFunc(f.included, matches))
}

// invitesOtherMachines reports whether it includes an address beyond loopback.
func (f *addressFilter) invitesOtherMachines() bool {
	return slices.ContainsFunc(f.included, func(r addressRange) bool { return !r.first.IsLoopback() || !r.last.IsLoopback() })
}

// call applies one call of a handler's method, and reports on it.
func (f *addressFilter) call(report *Setting, method string, patterns []string) {
	ranges, note := &f.included, "the console answers only the included addresses"
	if method == "exclude" {
		ranges, note = &f.excluded, "the console does not answer these addresses"
	} else if method != "include" {
		report.refuse("only include and exclude are understood of an address filter")
		return
	}
	if len(patterns) == 0 {
		report.refuse("it names no address")
	}
	report.Value = strings.Join(patterns, ",")
	report.mark(Applied, note)
	for _, pattern := range patterns {
		r, err := parseRange(pattern)
		report.refuseFor(err)
		*ranges = append(*ranges, r)
	}
}

func parseRange(pattern string) (addressRange, error) {
	if block, err := netip.ParsePrefix(pattern); err == nil {
		last := block.Addr().AsSlice()
		for bit := block.Bits(); bit < 8*len(last); bit++ {
			last[bit/8] |= 0x80 >> (bit % 8)
		}
		end, _ := netip.AddrFromSlice(last) // it has an address's length
		return addressRange{block.Masked().Addr(), end}, nil
	}
	from, to, isRange := strings.Cut(pattern, "-")
	if !isRange {
		to = from
	}
	first, firstErr := netip.ParseAddr(strings.TrimSpace(from))
	last, lastErr := netip.ParseAddr(strings.TrimSpace(to))
	if firstErr != nil || lastErr != nil || first.Is4() != last.Is4() || last.Less(first) {
		return addressRange{}, errors.New("a filter takes 10.0.0.1, 10.0.0.0/8 or 10.0.0.1-10.0.0.9, and no host name, path or connector")
	}
	return addressRange{first.Unmap(), last.Unmap()}, nil
}
