// Package cost measures the broker's CPU time per message in each protocol.
//
//	go test ./cost -bench . -benchtime 200000x
package cost
