// Package stores checks the SQL store on real MariaDB and PostgreSQL servers,
// and real brokers on every store: the Java acceptance suite, kills, and
// master/slave takeovers. MySQL is tested too if PETREL_MYSQLD names its mysqld.
package stores
