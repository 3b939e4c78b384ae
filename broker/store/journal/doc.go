// Package journal is Petrel's default store: an append-only log with an index,
// in the manner of ActiveMQ's KahaDB.
//
// A batch costs one write and one sync to a file that was written out in
// advance. The index of recent batches is in memory; a checkpoint moves what is
// still there to a B-tree, so a message that is consumed soon never reaches it.
// The log alone is the truth, and a lost index is rebuilt from it. Only the
// oldest file is ever removed, after what it still holds is copied forward.
//
// # Files
//
// Each db-N.log is checksummed batches after a header that has the format's version. A batch
// larger than MaxFileLength gets a file of its own. db.data is a bbolt B-tree, which takes a few
// bytes for each queued message, and reuses its space but does not give it back. There is no
// db.redo, since the B-tree never overwrites a live page, and no db.free, since it lists its own
// free pages. db-spare-N is also the reserve for a disk that something else has filled.
// db-export-N is a copy of the index for as long as a running broker is exported.
//
// The master checks its lock before each write, and no successor can open the index until the
// master has closed it. A slave tries the lock every 100 ms.
//
// # Checkpoints and space
//
// The index counts changes in pages of 4 KiB, at 128 to a page, and caches a third of
// IndexCacheSize for reading. Two files of log also start a checkpoint, which bounds what a
// restart replays. A busy journal reclaims space every two files, counted across restarts.
//
// The oldest file goes once nothing in it is needed. What is live in it is copied forward when
// the log's waste passes 1.5 times its live data plus one file, or at once if the file is all
// but empty, so a backlog frees its files as it is consumed. While the journal is busy beside
// a backlog, finished files are kept as spares. A long list is dropped at once, and its space
// comes back in the background. A file whose header or values cannot be read stops a start.
package journal
