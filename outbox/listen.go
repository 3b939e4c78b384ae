package outbox

import (
	"context"
	"database/sql/driver"
	"errors"
	"reflect"
)

// minPoolToListen is the smallest pool from which the relay keeps a connection for itself.
const minPoolToListen = 4

var errCannotListen = errors.New("the driver cannot wait for notifications")

// listen wakes the relay at each commit of a message, until ctx ends. Where that
// is not possible the relay polls, as it does anyway.
func (b *Outbox) listen(ctx context.Context) {
	if most := b.db.Stats().MaxOpenConnections; most > 0 && most < minPoolToListen {
		b.log.Info("the relay polls, because the pool has no connection to spare for LISTEN", "maxOpenConns", most)
		return
	}
	for failures := 1; ; failures++ {
		err := b.listenOnce(ctx)
		if errors.Is(err, errCannotListen) {
			b.log.Info("the relay polls, because only pgx's driver lets it wait for notifications")
			return
		}
		if !pauses.Wait(ctx, failures) {
			return
		}
		b.log.Debug("the relay listens again", "error", err)
	}
}

func (b *Outbox) listenOnce(ctx context.Context) error {
	conn, err := b.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Raw(func(driverConn any) error {
		pgx := pgxConnOf(driverConn)
		execer, ok := driverConn.(driver.ExecerContext)
		if pgx == nil || !ok {
			return errCannotListen
		}
		// A connection that has listened would gather notifications in the pool.
		defer pgx.Close(ctx)
		_, err := execer.ExecContext(ctx, b.sql.write("LISTEN @outbox"), nil)
		b.listening.Store(err == nil)
		defer b.listening.Store(false)
		for err == nil {
			b.wakeRelay()
			err = waitForNotification(ctx, pgx)
		}
		return errors.Join(err, driver.ErrBadConn)
	})
}

// pgxConn is a *pgx.Conn. The other methods that are needed name pgx's own
// types, so they are called by reflection to keep pgx from being linked.
type pgxConn interface {
	Close(ctx context.Context) error
}

// pgxConnOf returns nil for another driver's connection.
func pgxConnOf(driverConn any) pgxConn {
	unwrap := reflect.ValueOf(driverConn).MethodByName("Conn")
	if !unwrap.IsValid() || unwrap.Type().NumIn() != 0 || unwrap.Type().NumOut() != 1 {
		return nil
	}
	inner := unwrap.Call(nil)[0]
	if !inner.MethodByName("WaitForNotification").IsValid() {
		return nil
	}
	conn, _ := inner.Interface().(pgxConn)
	return conn
}

func waitForNotification(ctx context.Context, conn pgxConn) error {
	results := reflect.ValueOf(conn).MethodByName("WaitForNotification").Call([]reflect.Value{reflect.ValueOf(ctx)})
	err, _ := results[len(results)-1].Interface().(error)
	return err
}
