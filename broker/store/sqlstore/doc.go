// Package sqlstore is a store in MySQL, MariaDB or PostgreSQL. It uses
// ActiveMQ's three tables in their usual roles, and one of its own. A batch is
// one transaction of a few multi-row statements, which are sent together.
//
// # Tables
//
// In ACTIVEMQ_MSGS, PRIORITY is 0 unless the destination is prioritized, and XID marks the row as
// Petrel's. A message that is longer than 1 MiB, or than the MSG column, goes on in PETREL_STATE.
// A row of ACTIVEMQ_ACKS has the highest message that a subscription has acknowledged, and in
// PRIORITY the subscription's number. PETREL_STATE has what each subscription has yet to receive,
// and the format's version in the row of KIND 14.
//
// # Locks and sessions
//
// On MySQL the master holds ACTIVEMQ_LOCK in an open transaction. On PostgreSQL it holds an
// advisory lock, which leaves VACUUM alone. A slave tries every 250 ms. Each master raises a
// number in the database, and a batch fails in its first write unless that number is its own.
// So a slave of the first release, which locked the table, takes over from a newer master at
// once, and nothing is lost. A commit whose answer was lost is safely repeated.
//
// The lock and some settings belong to a session, which rules out a transaction pooler.
// Sessions turn off PostgreSQL's statement_timeout, lock_timeout and transaction_timeout,
// which would fail a large batch or an export each time; OutageLimit bounds each statement
// instead. They set the two idle timeouts to the lock's, which is 10 keep-alive periods.
//
// # Tests
//
// The package e2e/stores starts MariaDB, PostgreSQL and pgbouncer. PETREL_POSTGRESQL18 adds
// PostgreSQL 18, and PETREL_MYSQLD, the path of a mysqld, adds MySQL.
package sqlstore
