package amqp

import "iter"

// unsettled is a delivery whose outcome has not taken effect.
type unsettled struct {
	// link is nil for no delivery.
	link *sender
	seq  uint64
	// enlisted is set while a transaction holds its outcome.
	enlisted *enlistment
}

const pageSize = 16

// unsettledSet holds a session's deliveries by id. Ids are given, and mostly
// settled, in order, so neighbours share a page and one lookup.
type unsettledSet struct {
	pages map[uint32]*unsettledPage
	// latest is the page that was last used, and spare one that has emptied.
	latest, spare *unsettledPage
	count         int
}

type unsettledPage struct {
	number     uint32
	count      int
	deliveries [pageSize]unsettled
}

func (s *unsettledSet) page(id uint32) *unsettledPage {
	if s.latest == nil || s.latest.number != id/pageSize {
		s.latest = s.pages[id/pageSize]
	}
	return s.latest
}

func (s *unsettledSet) get(id uint32) unsettled {
	if p := s.page(id); p != nil {
		return p.deliveries[id%pageSize]
	}
	return unsettled{}
}

func (s *unsettledSet) put(id uint32, u unsettled) {
	p := s.page(id)
	if p == nil {
		p, s.spare = s.spare, nil
		if p == nil {
			p = new(unsettledPage)
		}
		if s.pages == nil {
			s.pages = map[uint32]*unsettledPage{}
		}
		p.number = id / pageSize
		s.pages[p.number] = p
	}
	if p.deliveries[id%pageSize].link == nil {
		p.count++
		s.count++
	}
	p.deliveries[id%pageSize] = u
}

// remove takes the id of a delivery that is in the set.
func (s *unsettledSet) remove(id uint32) {
	p := s.page(id)
	p.deliveries[id%pageSize] = unsettled{}
	s.count--
	p.count--
	if p.count == 0 {
		delete(s.pages, p.number)
		s.latest, s.spare = nil, p
	}
}

// all yields in no order. The caller may remove what it is given.
func (s *unsettledSet) all() iter.Seq2[uint32, unsettled] {
	return func(yield func(uint32, unsettled) bool) {
		for number, p := range s.pages {
			for i := range uint32(pageSize) {
				if u := p.deliveries[i]; u.link != nil && !yield(number*pageSize+i, u) {
					return
				}
			}
		}
	}
}
