package config

import (
	"cmp"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
)

const mirrorPrefix = "VirtualTopic.Mirror."

func readInterceptors(n *node, m *policy.Messaging) {
	temporary := n.flag("useTempMirroredQueues", true)
	interceptors := n.objects("destinationInterceptors")
	if interceptors != nil {
		m.NoStandardVirtualTopic = true
		n.passIf(true, NotNeeded, "as in ActiveMQ, it has no effect beside destinationInterceptors; list a <mirroredQueue/> there", "useMirroredQueues")
	} else if n.flag("useMirroredQueues", false) {
		m.Mirrors = append(m.Mirrors, policy.Mirror{Prefix: mirrorPrefix, Temporary: temporary})
	}
	for _, interceptor := range interceptors {
		if !interceptor.is("virtualDestinationInterceptor", "mirroredQueue") {
			continue
		}
		if interceptor.kind == "mirroredQueue" {
			mirror := policy.Mirror{Prefix: readPrefix(interceptor, "prefix", mirrorPrefix), Postfix: interceptor.text("postfix"), Temporary: temporary}
			interceptor.pass(NotNeeded, tunesJava, "copyMessage")
			interceptor.check(policy.Messaging{Mirrors: []policy.Mirror{mirror}})
			m.Mirrors = append(m.Mirrors, mirror)
			continue
		}
		interceptor.mark(Applied, "as in ActiveMQ, these replace the standard VirtualTopic.>")
		for _, virtual := range interceptor.objects("virtualDestinations") {
			switch {
			case !virtual.is("virtualTopic", "compositeQueue", "compositeTopic"):
			case virtual.kind == "virtualTopic":
				m.VirtualTopics = append(m.VirtualTopics, readVirtualTopic(virtual, m))
			default:
				m.Forwards = append(m.Forwards, readForward(virtual))
			}
		}
	}
}

func readVirtualTopic(n *node, m *policy.Messaging) policy.VirtualTopic {
	virtual := policy.VirtualTopic{
		Name: cmp.Or(n.text("name"), ">"), Prefix: n.text("prefix"), Postfix: n.text("postfix"),
		SelectorAware: n.flag("selectorAware", false), Local: n.flag("local", false),
	}
	if m.SelectorCache == nil {
		n.passIf(true, Different, "a queue with no consumer gets every message, where ActiveMQ gives it none", "selectorAware")
	}
	n.pass(NotNeeded, "all copies are stored in one step", "concurrentSend transactedSend")
	n.passIf(true, Unsupported, "a full queue holds the sender back, and no copy is dropped", "dropOnResourceLimit")
	n.passIf(false, Unsupported, "a copy's destination is always its queue", "setOriginalDestination")
	n.check(policy.Messaging{VirtualTopics: []policy.VirtualTopic{virtual}})
	return virtual
}

func readForward(n *node) policy.Forward {
	forward := policy.Forward{
		From: address.Queue(n.required("name")), KeepCopy: !n.flag("forwardOnly", true), KeepUnmatched: n.flag("sendWhenNotMatched", false),
	}
	if forward.KeepCopy && forward.KeepUnmatched {
		forward.KeepCopy = false
		n.about("forwardOnly").mark(NotNeeded, "as in ActiveMQ, it has no effect beside sendWhenNotMatched")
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
