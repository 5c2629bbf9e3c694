package e2b

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/control"
)

const (
	maxPage = 100
	// answerTimeout keeps one stuck keeper from holding up a list.
	answerTimeout = 3 * time.Second
)

// position orders a list. As a page's token, it stays good when the sandbox that it is of has gone.
type position struct {
	started int64
	id      string
}

func positionOf(r record) position { return position{r.Started.UnixNano(), r.ID} }

func (p position) compare(other position) int {
	return cmp.Or(cmp.Compare(p.started, other.started), cmp.Compare(p.id, other.id))
}

// page answers with the records that fit, the newest first unless the query has another order.
func (s *server) page(w http.ResponseWriter, query url.Values, describe func(record) object, fits func(record) bool) error {
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(maxPage)))
	if err != nil || limit < 1 || limit > maxPage {
		return invalid(fmt.Sprint("give 1 to ", maxPage), "the limit cannot be %.40q", query.Get("limit"))
	}
	direction := map[string]int{"": -1, "desc": -1, "asc": 1}[query.Get("order")]
	if direction == 0 {
		return invalid("give asc or desc", "the order cannot be %.40q", query.Get("order"))
	}
	found := s.records(fits)
	if token := query.Get("nextToken"); token != "" {
		var last position
		if _, err := fmt.Sscanf(token, "%d.%s", &last.started, &last.id); err != nil {
			return invalid("send the X-Next-Token of the page before", "the nextToken cannot be %.100q", token)
		}
		found = slices.DeleteFunc(found, func(r record) bool { return direction*positionOf(r).compare(last) <= 0 })
	}
	slices.SortFunc(found, func(a, b record) int { return direction * positionOf(a).compare(positionOf(b)) })
	var shown []record
	for _, r := range found {
		if !s.survives(r) {
			continue
		}
		if n := len(shown); n == limit {
			w.Header().Set("X-Next-Token", fmt.Sprintf("%d.%s", shown[n-1].Started.UnixNano(), shown[n-1].ID))
			break
		}
		shown = append(shown, r)
	}
	items := make([]object, len(shown))
	var describing sync.WaitGroup
	for i, r := range shown {
		describing.Go(func() { items[i] = describe(r) })
	}
	describing.Wait()
	return reply(w, http.StatusOK, items)
}

func (s *server) list(w http.ResponseWriter, request *http.Request) error {
	query := request.URL.Query()
	states := strings.Split(cmp.Or(strings.Join(query["state"], ","), "running,paused"), ",")
	if slices.ContainsFunc(states, func(text string) bool { return !(record{State: state(text)}).isSandbox() }) {
		return invalid("give running, paused or both", "the state cannot be %.40q", strings.Join(states, ","))
	}
	if request.URL.Path == "/sandboxes" {
		states = []string{string(running)}
	}
	since, err := time.Parse(time.RFC3339, cmp.Or(query.Get("startedAfter"), "1970-01-01T00:00:00Z"))
	if err != nil {
		return invalid("write it like 2026-01-31T12:00:00Z", "startedAfter cannot be %.40q", query.Get("startedAfter"))
	}
	metadata, err := parseMetadata(query.Get("metadata"))
	if err != nil {
		return invalid("write it as KEY=VALUE&KEY=VALUE, percent-encoded", "the metadata cannot be %.100q", query.Get("metadata"))
	}
	template := query.Get("template")
	return s.page(w, query, func(r record) object { return s.describe(request.Context(), r) }, func(r record) bool {
		for key, wanted := range metadata {
			if value, has := r.Metadata[key]; !has || value != wanted {
				return false
			}
		}
		return slices.Contains(states, string(r.State)) && !r.Started.Before(since) && (template == "" || tagged(r.Template) == tagged(template))
	})
}

// parseMetadata reads a query whose keys and values were escaped before it was.
func parseMetadata(text string) (map[string]string, error) {
	pairs, err := url.ParseQuery(text)
	metadata := map[string]string{}
	for escaped := range pairs {
		key, keyErr := url.PathUnescape(escaped)
		value, valueErr := url.PathUnescape(pairs.Get(escaped))
		metadata[key], err = value, cmp.Or(err, keyErr, valueErr)
	}
	return metadata, err
}

func cores(cpus float64) int { return max(1, int(math.Ceil(cpus))) }

func (s *server) describe(ctx context.Context, r record) object {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	status, _ := s.Sandbox(r.ID).Status(ctx, control.Request{}) // the rest is worth having without its limits
	described := object{
		"sandboxID": r.ID, "templateID": r.Template, "alias": r.Template, "clientID": "hutch", "envdVersion": envdVersion, "domain": s.PreviewDomain,
		"state": r.State, "startedAt": r.Started.UTC().Truncate(time.Millisecond), "endAt": r.End.UTC().Truncate(time.Millisecond),
		"cpuCount": cores(status.Limits.CPUs), "memoryMB": status.Limits.Memory >> 20, "diskSizeMB": status.Limits.Disk >> 20,
		"allowInternetAccess": r.Egress.Internet, "network": r.Egress.described(), "volumeMounts": []any{},
		"lifecycle": object{"onTimeout": map[bool]string{false: "kill", true: "pause"}[r.AutoPause], "autoResume": r.AutoResume},
	}
	if r.Metadata != nil { // Python's client takes no null
		described["metadata"] = r.Metadata
	}
	return described
}

func (s *server) info(w http.ResponseWriter, request *http.Request) error {
	r, err := s.look(request.PathValue("id"))
	if err != nil {
		return err
	}
	described := s.describe(request.Context(), r)
	described["envdAccessToken"] = s.accessToken(r)
	return reply(w, http.StatusOK, described)
}

func (s *server) metrics(w http.ResponseWriter, request *http.Request) error {
	query := request.URL.Query()
	start, startErr := strconv.ParseInt(cmp.Or(query.Get("start"), "0"), 10, 64)
	end, endErr := strconv.ParseInt(cmp.Or(query.Get("end"), fmt.Sprint(int64(math.MaxInt64))), 10, 64)
	if startErr != nil || endErr != nil || start > end {
		return invalid("give Unix seconds, with the start first", "the metrics cannot be from %.40q to %.40q", query.Get("start"), query.Get("end"))
	}
	r, err := s.look(request.PathValue("id"))
	if err != nil {
		return err
	}
	stats, err := s.Client.Stats(request.Context(), r.ID)
	if err != nil {
		return err
	}
	points, limits := []object{}, stats.Limits
	for _, point := range stats.Pulse {
		if at := point.Time.Unix(); at >= start && at <= end {
			points = append(points, object{
				"timestamp": point.Time.UTC().Truncate(time.Millisecond), "timestampUnix": at,
				"cpuCount": cores(limits.CPUs), "cpuUsedPct": min(100, 100*point.CPU/float64(cores(limits.CPUs))),
				"memUsed": point.RSS, "memTotal": limits.Memory, "memCache": 0, "diskUsed": stats.Disk, "diskTotal": limits.Disk,
			})
		}
	}
	return reply(w, http.StatusOK, points)
}
