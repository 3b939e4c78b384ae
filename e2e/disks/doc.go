// Package disks runs a real broker on file systems that are full, and on files
// that are damaged. Mounting a small file system needs root on Linux.
package disks
