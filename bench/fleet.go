package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver
)

const (
	fleetMembers = 200
	fleetClients = 8
	fleetWindow  = 10 * time.Second
	// fleetDatabase has a fixed port, since the network is the benchmark's own.
	fleetDatabase = "postgres://hutch@127.0.0.1:5432/postgres?sslmode=disable"
)

// startPostgres runs one with its default settings, so each commit is flushed.
func (p project) startPostgres(ctx context.Context) (db *sql.DB, stop func(), err error) {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	if len(found) == 0 {
		return nil, nil, errors.New("PostgreSQL is missing; .ci/install has it")
	}
	data := p.output + ".postgres"
	if _, err := p.time(ctx, []string{found[0] + "/initdb", "--auth=trust", "--username=hutch", "--encoding=UTF8", "--no-locale", data}); err != nil {
		return nil, nil, err
	}
	server := exec.Command(found[0]+"/postgres", "-D", data, "-h", "127.0.0.1", "-k", "")
	db, err = sql.Open("pgx", fleetDatabase)
	if err = cmp.Or(err, server.Start()); err != nil {
		return nil, nil, err
	}
	for range 100 {
		if db.PingContext(ctx) != nil {
			time.Sleep(100 * time.Millisecond)
		}
	}
	return db, func() {
		db.Close()
		_ = server.Process.Signal(os.Interrupt)
		_ = server.Wait()
	}, nil
}

// footprint is what a process has taken so far.
type footprint struct {
	resident int64
	cpu      time.Duration
}

func footprintOf(pid int) (f footprint, err error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return f, err
	}
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	number := func(i int) int64 {
		value, _ := strconv.ParseInt(fields[i], 10, 64)
		return value
	}
	return footprint{number(21) * int64(os.Getpagesize()), time.Duration(number(11)+number(12)) * 10 * time.Millisecond}, nil
}

// cost has clients repeat a call, and returns how many a second succeed and the server's CPU time for each.
func cost(pid int, call func(client, round int) error) (perSecond float64, cpu time.Duration, err error) {
	before, err := footprintOf(pid)
	counts, failures, end := make([]int, fleetClients), make([]error, fleetClients), time.Now().Add(fleetWindow)
	var clients sync.WaitGroup
	for client := range fleetClients {
		clients.Go(func() {
			for ; failures[client] == nil && time.Now().Before(end); counts[client]++ {
				failures[client] = call(client, counts[client])
			}
		})
	}
	clients.Wait()
	after, afterErr := footprintOf(pid)
	total := 0
	for _, count := range counts {
		total += count
	}
	return float64(total) / fleetWindow.Seconds(), (after.cpu - before.cpu) / time.Duration(total), cmp.Or(err, afterErr, errors.Join(failures...))
}

// benchFleet has no target. docs/scaling.md reckons with its figures.
func benchFleet(ctx context.Context, l lab) error {
	p, err := l.newProject(ctx)
	if err != nil {
		return err
	}
	db, stopPostgres, err := p.startPostgres(ctx)
	if err != nil {
		return err
	}
	defer stopPostgres()
	p.env = append(p.env, "HUTCHD_DATABASE="+fleetDatabase, fmt.Sprint("HUTCH_AWAKE=", 2*fleetMembers))
	d, pid, stop, err := p.serve(ctx, l, l.program("hutchd"))
	if err != nil {
		return err
	}
	defer stop()
	operate := func(args ...string) (string, error) {
		command := exec.CommandContext(ctx, l.program("hutchd"), args...)
		command.Env, command.Stderr = p.env, os.Stderr
		out, err := command.Output()
		return strings.TrimSpace(string(out)), err
	}
	stored := func() (bytes int64) {
		_ = db.QueryRowContext(ctx, `SELECT pg_database_size('postgres')`).Scan(&bytes)
		return bytes
	}
	if _, err := operate("org", "add", "bench"); err != nil {
		return err
	}
	empty, _ := footprintOf(pid)
	storedEmpty := stored()
	members := make([]daemon, fleetMembers)
	for i := range members {
		email := fmt.Sprintf("member%d@bench.test", i)
		_, addErr := operate("member", "add", "bench", email, "--role", "admin")
		members[i] = d
		members[i].key, err = operate("key", "--member", email, "--scope", "run,manage")
		if err = cmp.Or(addErr, err); err == nil {
			_, err = members[i].exec(ctx, "/v1/sandboxes/personal", "true")
		}
		if err != nil {
			return err
		}
		defer func() { _, _ = members[i].call(context.WithoutCancel(ctx), "DELETE", "/v1/sandboxes/personal", "") }()
	}
	before, _ := footprintOf(pid)
	time.Sleep(3 * fleetWindow)
	idle, err := footprintOf(pid)
	fmt.Printf("with %d members, each with one sandbox, each costs hutchd %d KB and %.0f µs of CPU in an idle second, and the database %.1f KB\n", fleetMembers,
		(idle.resident-empty.resident)/fleetMembers/1000, float64((idle.cpu-before.cpu).Microseconds())/fleetMembers/(3*fleetWindow).Seconds(), float64(stored()-storedEmpty)/fleetMembers/1000)
	for _, measure := range []struct {
		name string
		call func(client, round int) error
	}{
		{"commands", func(client, round int) error {
			_, err := members[(round*fleetClients+client)%fleetMembers].exec(ctx, "/v1/sandboxes/personal", "true")
			return err
		}},
		{"administrative acts", func(client, round int) error {
			_, err := members[(round*fleetClients+client)%fleetMembers].call(ctx, "POST", "/v1/orgs/bench/keys", `{"name": "brief", "scopes": ["read"], "lifetime": 1}`)
			return err
		}},
	} {
		perSecond, cpu, callErr := cost(pid, measure.call)
		fmt.Printf("%s: %.0f a second from %d clients, at %.2f ms of hutchd's CPU each\n", measure.name, perSecond, fleetClients, cpu.Seconds()*1000)
		err = cmp.Or(err, callErr)
	}
	fmt.Println()
	return err
}
