// Package cost measures the broker's CPU time per message in each protocol, and
// the time of a program's occasional tasks at two sizes.
//
//	go test ./cost -bench BrokerCPU -benchtime 200000x
//	go test ./cost -bench Tasks -benchtime 3x
package cost
