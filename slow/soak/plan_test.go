//go:build slow && linux

package soak

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// The victims of a kill.
const cli, keeper, guest, server = "cli", "keeper", "guest", "server"

// A plan is all that the seed decides about one life.
type plan struct {
	number                   int
	lane, backend, workspace string
	lasting, byServer        bool
	// What it does, beside writing a file. background leaves a process for the sandbox's end to take.
	commits, storesSecret, copiesIn, background, sleeps, restarts, capped bool
	// victim and full may be empty. full is "state", "project" or "both".
	victim, full string
	kill, fill   moment
	// slack is what a full disk has left, in blocks. With noInodes it has as few inodes too.
	slack    int
	noInodes bool
}

// A moment picks one of a life's steps, and a time within it. Both are fractions.
type moment struct{ step, within float64 }

// weighted takes pairs of a weight and a choice.
func weighted(r *rand.Rand, pairs ...any) string {
	sum := 0
	for i := 0; i < len(pairs); i += 2 {
		sum += pairs[i].(int)
	}
	for i, left := 0, r.IntN(sum); ; i += 2 {
		if left -= pairs[i].(int); left < 0 {
			return pairs[i+1].(string)
		}
	}
}

func draw(seed, number int) plan {
	r := rand.New(rand.NewPCG(uint64(seed), uint64(number)))
	l := lanes[0]
	for i, left := 0, r.IntN(10000); left >= 0; i++ {
		l, left = lanes[i], left-lanes[i].share
	}
	// The few lives of a slow backend are eventful. Most of the rest are plain, to bound the time.
	chance := func(percent int) bool {
		if l.needs != "" {
			percent = min(4*percent, 50)
		}
		return r.IntN(100) < percent
	}
	p := plan{number: number, lane: l.name, lasting: chance(10), byServer: chance(7), workspace: weighted(r, 70, "live", 6, "copy", 24, "private")}
	switch p.backend = weighted(r, 85, "native", 6, "native:soak", 4, "landlock", 5, "host"); {
	case l.hasEngine():
		p.backend = "image:soak"
	case l.needs == "qemu":
		p.backend = "qemu:soak"
	case p.backend == "host":
		p.workspace, p.lasting, p.byServer = "live", false, false // it keeps none that lasts, and a server's runs do
	case p.backend == "landlock" && p.workspace == "live":
		p.workspace = weighted(r, 1, "copy", 2, "private")
	}
	p.commits = p.workspace != "private" && (chance(5) || (p.lasting || p.workspace == "copy") && chance(20))
	p.storesSecret = chance(3) || p.lasting && chance(25)
	p.background = chance(30)
	if p.lasting {
		p.copiesIn, p.sleeps, p.restarts = chance(30), chance(25), chance(20)
		p.capped = l.uid == 0 && p.backend == "native" && chance(8)
	}
	eventful := p.lasting || p.commits || p.storesSecret || p.byServer || p.workspace == "copy"
	if chance(10) || eventful && chance(45) {
		victims := []any{2, cli, 2, guest}
		if p.lasting || p.byServer {
			victims = append(victims, 4, keeper)
		}
		if p.byServer {
			victims = append(victims, 3, server)
		}
		p.victim = weighted(r, victims...)
	}
	// An engine is outside the lane's mounts, and would not see a disk of the lane's own.
	if !l.hasEngine() && (chance(3) || eventful && chance(15)) {
		p.full, p.slack, p.noInodes = weighted(r, 2, "state", 1, "project", 1, "both"), r.IntN(3)*r.IntN(12), chance(30)
	}
	p.kill, p.fill = moment{r.Float64(), r.Float64()}, moment{r.Float64(), r.Float64()}
	return p
}

func (p plan) name() string { return fmt.Sprint("life-", p.number) }

func (p plan) kind() string {
	return map[bool]string{false: "run", true: "lasting"}[p.lasting] + map[bool]string{false: "/cli", true: "/hutchd"}[p.byServer]
}

func (p plan) String() string {
	words := []string{p.name(), p.lane, p.backend, p.workspace, p.kind()}
	for _, option := range []struct {
		on   bool
		word string
	}{
		{p.commits, "commits"}, {p.storesSecret, "secret"}, {p.copiesIn, "cp"}, {p.background, "background"}, {p.sleeps, "sleeps"},
		{p.restarts, "restarts"}, {p.capped, "capped"}, {p.victim != "", "kill=" + p.victim}, {p.full != "", "full=" + p.full},
	} {
		if option.on {
			words = append(words, option.word)
		}
	}
	return strings.Join(words, " ")
}
