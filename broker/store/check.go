package store

import (
	"context"
	"errors"
	"fmt"
)

// Check reads every message and value of a store that nobody is writing to,
// and compares them with its catalog. It returns the number of entries read.
func Check(ctx context.Context, s Store) (entries int64, err error) {
	catalog, err := s.Catalog()
	if err != nil {
		return 0, err
	}
	var problems []error
	for _, list := range catalog.Lists {
		var found ListSummary
		for band := range uint8(Bands) {
			for entry, err := range Entries(s, list.ID, band) {
				if ctx.Err() != nil {
					return entries, ctx.Err()
				} else if err != nil {
					problems = append(problems, fmt.Errorf("%s: %w", list.Label(), err))
					break
				}
				entries++
				found.Counts[band]++
				found.Bytes += int64(len(entry.Payload))
			}
		}
		if found.Counts != list.Counts || found.Bytes != list.Bytes {
			problems = append(problems, fmt.Errorf("%s should have %d bytes in %v messages by priority, and has %d in %v",
				list.Label(), list.Bytes, list.Counts, found.Bytes, found.Counts))
		}
	}
	if lister, ok := s.(SpaceLister); ok {
		spaces, err := lister.Spaces()
		problems = append(problems, err)
		for _, space := range spaces {
			problems = append(problems, s.Values(space, func(string, []byte) error { return ctx.Err() }))
		}
	}
	return entries, errors.Join(problems...)
}
