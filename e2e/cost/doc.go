// Package cost measures the broker's CPU time per message in each protocol, and
// the time and memory of what a program does now and then.
//
//	go test ./cost -bench BrokerCPU -benchtime 200000x
//	go test ./cost -bench Tasks -benchtime 3x
package cost
