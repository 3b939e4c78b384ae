package replicated

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/replicated/internal/mesh"
)

// Admin looks at and changes a running cluster, through any of its nodes.
type Admin struct {
	// Address is where a node listens for its peers: DefaultBind.
	Address string
	// SecurityToken is the cluster's, if it has one. OtherToken is as in Config.
	SecurityToken, OtherToken string
}

// adminRequest asks for the status or, of the master, for one step of a change.
// It is repeated until the change is made.
type adminRequest struct {
	Add    string `json:"add,omitempty"`
	Remove string `json:"remove,omitempty"`
}

type adminReply struct {
	Status store.Status `json:"status"`
	// Pending says what the change waits for, and Refusal why it cannot be made.
	Pending string `json:"pending,omitempty"`
	Refusal string `json:"refusal,omitempty"`
	// Target is the id of the member that Remove names.
	Target string `json:"target,omitempty"`
	// Master is where to ask instead.
	Master string `json:"master,omitempty"`
}

// Status returns what the node knows of its cluster.
func (a Admin) Status(ctx context.Context) (store.Status, error) { return a.ask(ctx, adminRequest{}) }

// Add makes the running node at an address a member, and waits until it votes.
func (a Admin) Add(ctx context.Context, address string) (store.Status, error) {
	address, err := parseAddress(address, defaultPort)
	if err != nil {
		return store.Status{}, err
	}
	return a.ask(ctx, adminRequest{Add: address})
}

// Remove takes out the member with an id or address, whether it runs or not.
func (a Admin) Remove(ctx context.Context, member string) (store.Status, error) {
	if member == "" {
		return store.Status{}, errors.New("no member is named")
	}
	return a.ask(ctx, adminRequest{Remove: member})
}

func (a Admin) ask(ctx context.Context, request adminRequest) (none store.Status, err error) {
	first, err := parseAddress(cmp.Or(a.Address, DefaultBind), defaultPort)
	if err != nil {
		return none, err
	}
	network, err := mesh.New(a.SecurityToken, a.OtherToken, 10*time.Second)
	if err != nil {
		return none, err
	}
	var pending, target string
	for address := first; ; sleep(ctx, 50*time.Millisecond) {
		reply, err := call(ctx, network, address, request)
		switch {
		case ctx.Err() != nil && pending != "":
			return none, fmt.Errorf("%w while waiting for %s", ctx.Err(), pending)
		case err != nil && address == first:
			return none, err
		case err != nil:
			address = first
		case reply.Refusal == notAMember && target != "":
			return reply.Status, nil
		case reply.Refusal != "":
			return none, fmt.Errorf("%s %s", cmp.Or(request.Add, request.Remove), reply.Refusal)
		case reply.Pending == "":
			return reply.Status, nil
		default:
			pending, target, address = reply.Pending, cmp.Or(target, reply.Target), cmp.Or(reply.Master, address)
			request.Remove = cmp.Or(target, request.Remove)
		}
	}
}

func call(ctx context.Context, network *mesh.Network, address string, request adminRequest) (reply adminReply, err error) {
	conn, err := network.Dial(ctx, address, adminConn)
	if err != nil {
		return reply, err
	}
	defer conn.Close()
	err = conn.Call(request, &reply)
	return reply, err
}

const notAMember = "is not a member; `petrel cluster status` lists them"

func (n *node) serveAdmin(conn *mesh.Conn) error {
	var request adminRequest
	if err := conn.Receive(&request); err != nil {
		return err
	}
	replies := make(chan adminReply, 1)
	n.do(func() error {
		reply := n.answer(request)
		n.publish()
		reply.Status = n.engine.Status()
		replies <- reply
		return nil
	})
	select {
	case reply := <-replies:
		return conn.Send(reply)
	case <-n.ctx.Done():
		return nil
	}
}

func (n *node) answer(request adminRequest) adminReply {
	switch {
	case request == adminRequest{}:
		return adminReply{}
	case !n.leads() || n.roster.Size == 0:
		master, _ := n.master()
		return adminReply{Pending: "a master: " + n.waitingFor(), Master: master.Address}
	case request.Add != "":
		return n.add(request.Add)
	}
	return n.remove(request.Remove)
}

func (n *node) add(address string) adminReply {
	n.peers.mention(address)
	c := n.peers.at(address)
	m, isMember := n.roster.member(c.ID)
	_, replaces := n.predecessor(c)
	switch {
	case c.ID == 0:
		return adminReply{Pending: "the master to reach a node at " + address}
	case m.Voter:
		return adminReply{}
	case isMember, n.mayJoin(c) && (replaces || len(n.roster.Members) < n.roster.Size):
	case !n.mayJoin(c):
		return adminReply{Refusal: "belongs to another cluster; start it with an empty directory"}
	case n.roster.Size >= maxMembers:
		return adminReply{Refusal: fmt.Sprintf("would be one more than the limit of %d members", maxMembers)}
	default:
		next := n.roster.with(member{ID: c.ID, Address: c.Address})
		next.Size++
		n.change(pb.ConfChangeAddLearnerNode, c.ID, next)
	}
	return adminReply{Pending: address + " to catch up"}
}

func (n *node) remove(name string) adminReply {
	address, _ := parseAddress(name, defaultPort)
	m, found := n.roster.find(func(m member) bool { return formatID(m.ID) == name || m.Address == address })
	switch {
	case !found:
		return adminReply{Refusal: notAMember}
	case !n.canSpare(m.ID):
		return adminReply{Refusal: "cannot be removed now: no majority of the other members would be reachable"}
	case m.ID == n.id:
		n.handOver()
	default:
		next := n.roster.without(m.ID)
		next.Size = min(next.Size, len(next.Members))
		n.change(pb.ConfChangeRemoveNode, m.ID, next)
	}
	return adminReply{Pending: "the removal to be committed", Target: formatID(m.ID)}
}
