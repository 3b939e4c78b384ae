package config

import (
	"cmp"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
)

const noMirrors = "queues are not mirrored, so the copies would be lost; a compositeQueue with forwardOnly=\"false\" does the same for one queue"

func readInterceptors(n *node, m *policy.Messaging) {
	for _, interceptor := range n.objects("destinationInterceptors") {
		if interceptor.kind == "mirroredQueue" {
			interceptor.dismiss(Refused, noMirrors)
			continue
		}
		if !interceptor.is("virtualDestinationInterceptor") {
			continue
		}
		m.NoStandardVirtualTopic = true
		interceptor.mark(Applied, "as in ActiveMQ, these replace the standard VirtualTopic.>")
		for _, virtual := range interceptor.objects("virtualDestinations") {
			switch {
			case !virtual.is("virtualTopic", "compositeQueue", "compositeTopic"):
			case virtual.kind == "virtualTopic":
				m.VirtualTopics = append(m.VirtualTopics, readVirtualTopic(virtual))
			default:
				m.Forwards = append(m.Forwards, readForward(virtual))
			}
		}
	}
}

func readVirtualTopic(n *node) policy.VirtualTopic {
	virtual := policy.VirtualTopic{
		Name: cmp.Or(n.text("name"), ">"), Prefix: n.text("prefix"), Postfix: n.text("postfix"),
		SelectorAware: n.flag("selectorAware", false),
	}
	n.pass(NotNeeded, "all copies are stored in one step", "concurrentSend transactedSend")
	n.pass(NotNeeded, noNetwork, "local")
	n.passIf(true, Unsupported, "a full queue holds the sender back, and no copy is dropped", "dropOnResourceLimit")
	n.passIf(false, Unsupported, "a copy's destination is always its queue", "setOriginalDestination")
	n.check(policy.Messaging{VirtualTopics: []policy.VirtualTopic{virtual}})
	return virtual
}

func readForward(n *node) policy.Forward {
	forward := policy.Forward{
		From: address.Queue(n.required("name")), KeepCopy: !n.flag("forwardOnly", true), KeepUnmatched: n.flag("sendWhenNotMatched", false),
	}
	if n.kind == "compositeTopic" {
		forward.From.Kind = address.KindTopic
	}
	for _, target := range n.objects("forwardTo") {
		var to policy.Target
		if target.kind == "filteredDestination" {
			to.Address, _ = target.requiredPattern()
			to.Selector = target.text("selector")
		} else {
			to.Address = target.destination()
		}
		if !to.Address.IsZero() {
			target.check(policy.Messaging{Forwards: []policy.Forward{{From: forward.From, To: []policy.Target{to}}}})
		}
		forward.To = append(forward.To, to)
	}
	if forward.To == nil {
		n.check(policy.Messaging{Forwards: []policy.Forward{forward}})
	}
	n.pass(NotNeeded, "all copies are stored in one step", "concurrentSend copyMessage")
	return forward
}
