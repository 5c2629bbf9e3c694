//go:build slow && linux

package soak

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

const (
	livesVariable = "HUTCH_SOAK_LIVES"
	seedVariable  = "HUTCH_SOAK_SEED"
	// onlyVariable is a regular expression. A life or a limit whose description does not match is left out.
	onlyVariable = "HUTCH_SOAK_ONLY"
	// maxFailures ends a lane, since one fault tends to come back.
	maxFailures = 5
)

func TestMain(m *testing.M) { os.Exit(testkit.Main(m)) }

// setting also hands the number down to the lanes.
func setting(t *testing.T, variable string, usual int) int {
	number, err := strconv.Atoi(cmp.Or(os.Getenv(variable), strconv.Itoa(usual)))
	testkit.Check(t, err)
	t.Setenv(variable, strconv.Itoa(number))
	return number
}

func chosen(t *testing.T) *regexp.Regexp {
	only, err := regexp.Compile(os.Getenv(onlyVariable))
	testkit.Check(t, err)
	return only
}

func TestSoak(t *testing.T) {
	lives, seed := setting(t, livesVariable, 10000), setting(t, seedVariable, rand.IntN(1e9))
	only := chosen(t)
	// Ctrl-C reaches every lane, which must still clear up.
	interrupted, stop := signal.NotifyContext(t.Context(), os.Interrupt)
	defer stop()
	if l, inside := enterLane(t); inside {
		l.soak(interrupted, t, lives, seed, only)
		return
	}
	requireHost(t)
	fmt.Printf("%d lives, seed %d\n", lives, seed)
	programs, began, total := sharePrograms(t), time.Now(), tally{}
	var running sync.WaitGroup
	var adding sync.Mutex
	for _, l := range lanes {
		// Not t.Parallel, which runs only as many as there are cores.
		running.Go(func() {
			t.Run(l.name, func(t *testing.T) {
				counted := l.start(t, "TestSoak", programs)
				adding.Lock()
				defer adding.Unlock()
				total.merge(counted)
			})
		})
	}
	running.Wait()
	fmt.Printf("seed %d, %.0f s\n%s", seed, time.Since(began).Seconds(), total)
}

// soak goes through the lives that fall to this lane.
func (l lane) soak(interrupted context.Context, t *testing.T, lives, seed int, only *regexp.Regexp) {
	counts := newTally()
	defer counts.save(t)
	u := newUser(t, l, counts)
	for number, lived, failures := 0, 0, 0; number < lives; number++ {
		p := draw(seed, number)
		if p.lane != l.name || !only.MatchString(p.String()) {
			continue
		}
		if interrupted.Err() != nil {
			t.Fatalf("%s was interrupted", l.name)
		}
		err := u.live(p)
		if lived++; err == nil && lived%auditEvery == 0 {
			err = u.audit()
		}
		if lived%250 == 0 {
			fmt.Printf("%s is at life %d\n", l.name, number)
		}
		if err == nil {
			continue
		}
		counts.add("failures", "lives", 1)
		fmt.Printf("FAIL %s: %v\n%s", p, err, &u.transcript) // now, and not when the lane ends
		t.Fail()
		if failures++; failures == maxFailures {
			return
		}
		u.leave() // so that one fault is not reported for every later life
		u = newUser(t, l, counts)
	}
	if err := u.audit(); err != nil {
		counts.add("failures", "audits", 1)
		t.Errorf("at the end: %v\n%s", err, &u.transcript)
	}
}
