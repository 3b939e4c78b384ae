// Package load runs workloads of many shapes against a real "petrel serve" with a
// memory limit of 64 MiB, while an unrelated client makes round trips.
//
//	go test ./load                      each at its usual size
//	PETREL_LONG=1 go test ./load -v     also at ten times that, with a table of timings
//	go test ./load -capped              on default settings, in a cgroup of 256 MiB
//	go test ./load -bench . -run '^$'   the timings as a benchmark
//
// The tests assert counts and memory, and never a time.
package load
