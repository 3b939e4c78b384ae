package replicated

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/replicated/internal/mesh"
)

// What connections are for.
const (
	cardConn     mesh.Kind = 'c' // cards in JSON, each answered with one
	raftConn     mesh.Kind = 'r' // the cluster's id in JSON, then Raft messages one way
	snapshotConn mesh.Kind = 's' // see sendSnapshot
	adminConn    mesh.Kind = 'a' // one request and its reply, in JSON
)

// maxConnections bounds the connections from others, authenticated or not.
const maxConnections = 256

// card is what a node says of itself, several times a second.
type card struct {
	ID      uint64 `json:"id"`
	Cluster uint64 `json:"cluster"`
	Address string `json:"address"`
	// Started tells apart two processes with the same id.
	Started int64 `json:"started"`
	// Rebuilding says that the node once had data, so there is a cluster somewhere.
	Rebuilding bool `json:"rebuilding"`
	Full       bool `json:"full"`
	// Commit tells a later master how far behind this node is, should it be away then.
	Commit uint64 `json:"commit"`
	// Members is set by the master.
	Members []store.Member `json:"members,omitempty"`
}

// peers keeps a link to each address where a node may be. Goroutines may share it.
type peers struct {
	node *node
	own  atomic.Pointer[card]

	mu    sync.Mutex
	links map[string]*link
	// routes has a link that is up for each node that has one.
	routes map[uint64]*link
	// mentioned is when each address was last given by a caller.
	mentioned map[string]time.Time
}

// link is the way to whichever node is at an address.
type link struct {
	address string
	// Entries have a connection of their own, so that no heartbeat, vote or answer waits behind one.
	entries, control chan *pb.Message
	close            context.CancelFunc
	// card is nil while the link is down, and then trouble says why.
	card    *card
	trouble error
}

func newPeers(n *node) *peers {
	p := &peers{node: n, links: map[string]*link{}, routes: map[uint64]*link{}, mentioned: map[string]time.Time{}}
	p.own.Store(&card{})
	return p
}

// mention has a link kept to an address for a while.
func (p *peers) mention(address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, known := p.mentioned[address]; known || len(p.mentioned) < maxConnections {
		p.mentioned[address] = time.Now()
	}
}

// keep opens and closes links, to have one for each address given or lately mentioned.
func (p *peers) keep(addresses []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.mentioned, func(_ string, at time.Time) bool { return time.Since(at) > 2*p.node.config.patience() })
	addresses = slices.AppendSeq(addresses, maps.Keys(p.mentioned))
	for address, l := range p.links {
		if !slices.Contains(addresses, address) {
			l.close()
			delete(p.links, address)
		}
	}
	for _, address := range addresses {
		if p.links[address] == nil && address != "" && address != p.node.engine.address {
			ctx, cancel := context.WithCancel(p.node.ctx)
			l := &link{address: address, close: cancel}
			l.entries, l.control = make(chan *pb.Message, queueLength), make(chan *pb.Message, queueLength)
			p.links[address] = l
			p.node.workers.Go(func() { p.maintain(ctx, l) })
		}
	}
}

func (p *peers) maintain(ctx context.Context, l *link) {
	for ctx.Err() == nil {
		p.note(l, nil, p.connect(ctx, l))
		sleep(ctx, heartbeatTicks*p.node.config.tick())
	}
}

// connect swaps cards until that fails. Raft's connections end with it, so one
// that a partition has stalled is not waited for.
func (p *peers) connect(ctx context.Context, l *link) error {
	var sender sync.WaitGroup
	defer sender.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	conn, err := p.node.engine.network.Dial(ctx, l.address, cardConn)
	if err != nil {
		return err
	}
	defer conn.Close()
	sender.Go(func() { cancel(p.stream(ctx, l.address, l.entries)) })
	sender.Go(func() { cancel(p.stream(ctx, l.address, l.control)) })
	for ctx.Err() == nil {
		var theirs card
		if err := conn.Call(p.own.Load(), &theirs); err != nil {
			return err
		}
		p.note(l, &theirs, nil)
		sleep(ctx, heartbeatTicks*p.node.config.tick())
	}
	return context.Cause(ctx)
}

func (p *peers) note(l *link, c *card, trouble error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.card != nil && p.routes[l.card.ID] == l {
		delete(p.routes, l.card.ID)
	}
	l.card, l.trouble = c, trouble
	if c != nil && c.ID != 0 && p.routes[c.ID] == nil {
		p.routes[c.ID] = l
	}
}

// send drops what cannot go now. Raft finds out and sends it again.
func (p *peers) send(m *pb.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l := p.routes[m.GetTo()]; l != nil {
		outbox := l.control
		if m.GetType() == pb.MsgApp {
			outbox = l.entries
		}
		select {
		case outbox <- m:
		default:
		}
	}
}

// contact is a node that answers, and the address that it was reached at.
type contact struct {
	card
	via string
}

func (p *peers) find(id uint64) (contact, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l := p.routes[id]; l != nil {
		return contact{*l.card, l.address}, true
	}
	return contact{}, false
}

// at returns the card of the node at an address, whose ID is 0 if none answers.
func (p *peers) at(address string) card {
	if address == p.node.engine.address {
		return *p.own.Load()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if l := p.links[address]; l != nil && l.card != nil {
		return *l.card
	}
	return card{}
}

// all returns the card of each link that is up, by rising id.
func (p *peers) all() (cards []card) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.links {
		if l.card != nil && l.card.ID != 0 {
			cards = append(cards, *l.card)
		}
	}
	slices.SortFunc(cards, func(a, b card) int { return cmp.Compare(a.ID, b.ID) })
	return cards
}

// refusal returns why some address answers but cannot be used, or nil.
func (p *peers) refusal() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, address := range slices.Sorted(maps.Keys(p.links)) {
		if trouble := p.links[address].trouble; errors.Is(trouble, mesh.ErrRefused) {
			return trouble
		}
	}
	return nil
}

func (n *node) acceptPeers() error {
	open := make(chan struct{}, maxConnections)
	for {
		select {
		case <-n.ctx.Done():
			return nil
		case socket := <-n.engine.sockets:
			if len(open) == cap(open) {
				socket.Close()
				continue
			}
			open <- struct{}{}
			n.spawn(func() error {
				if err := n.serve(socket); err != nil {
					n.log.Debug("a cluster connection ended", "from", socket.RemoteAddr(), "reason", err)
				}
				<-open
				return nil
			})
		}
	}
}

func (n *node) serve(socket net.Conn) error {
	conn, kind, err := n.engine.network.Accept(n.ctx, socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	switch kind {
	case cardConn:
		return n.serveCards(conn)
	case raftConn:
		return n.serveRaft(conn)
	case snapshotConn:
		return n.receiveSnapshot(conn)
	case adminConn:
		return n.serveAdmin(conn)
	}
	return errors.New("unknown kind of connection")
}

func (n *node) serveCards(conn *mesh.Conn) error {
	for {
		var theirs card
		if err := conn.Receive(&theirs); err != nil {
			return err
		}
		n.peers.mention(theirs.Address)
		if err := conn.Send(n.peers.own.Load()); err != nil {
			return err
		}
	}
}
