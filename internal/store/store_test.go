package store

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/testkit"
)

func open(t *testing.T) *Store {
	s, err := Open(filepath.Join(testkit.TempDir(t), "state"))
	testkit.Check(t, err)
	return s
}

func logged(t *testing.T, s *Store, name string, hosts ...string) *EventLog {
	log := s.NewEventLog(Record{Name: name})
	for _, host := range hosts {
		testkit.Check(t, log.Append(Event{Time: time.Now(), Sandbox: name, Host: host}))
	}
	return log
}

func hostsOf(t *testing.T, reader *EventReader) string {
	events, err := reader.Next()
	testkit.Check(t, err)
	var hosts []string
	for _, event := range events {
		hosts = append(hosts, event.Host)
	}
	return strings.Join(hosts, " ")
}

func TestNameIsHeldWhileRunning(t *testing.T) {
	s := open(t)
	first := logged(t, s, "job", "a")
	if err := s.NewEventLog(Record{Name: "job"}).Claim(); err == nil {
		t.Error("a running sandbox's name was given out")
	}
	testkit.Check(t, logged(t, s, "JOB", "other").Close())
	testkit.Check(t, first.Close())
	testkit.Check(t, logged(t, s, "job", "b").Close())
	reader, err := s.ReadEvents("job")
	testkit.Check(t, err)
	if got := hostsOf(t, reader); got != "a b" {
		t.Errorf("got %q", got)
	}
}

func TestFollowingSurvivesRotationAndATornLine(t *testing.T) {
	s := open(t)
	testkit.Check(t, logged(t, s, "job", "a").Close())
	path := filepath.Join(s.sandboxDir("job"), eventsFile)
	testkit.Write(t, path, testkit.Read(t, path)+`{"time":`)
	log := logged(t, s, "job", "b")
	defer log.Close()
	reader, err := s.ReadEvents("")
	testkit.Check(t, err)
	got := []string{hostsOf(t, reader)}
	testkit.Check(t, log.Append(Event{Host: "c"}))
	log.size = maxEventsFile
	testkit.Check(t, log.Append(Event{Host: "d"}))
	if got = append(got, hostsOf(t, reader), hostsOf(t, reader)); !slices.Equal(got, []string{"a b", "c d", ""}) {
		t.Errorf("got %q", got)
	}
}

func TestNewerOrDamagedDocumentIsRefusedAndKept(t *testing.T) {
	s := open(t)
	for content, complaint := range map[string]string{`{"version":2,"masked":7}`: "newer hutch", `{"vers`: "damaged"} {
		path := testkit.Write(t, filepath.Join(s.ProjectDir("/p"), "project.json"), content)
		err := s.UpdateProject("/p", func(*Project) bool { return true })
		if err == nil || !strings.Contains(err.Error(), complaint) || testkit.Read(t, path) != content {
			t.Errorf("%s: got %v, and the file is now %s", content, err, testkit.Read(t, path))
		}
	}
}

func TestPathsNeedNotBeUTF8(t *testing.T) {
	s := open(t)
	masked := []hostpath.Name{"/p/.env\xff", "/p/caf\u00e9\n"}
	testkit.Check(t, s.UpdateProject("/p", func(p *Project) bool { p.Masked = masked; return true }))
	project, err := s.Project("/p")
	testkit.Check(t, err)
	if !slices.Equal(project.Masked, masked) {
		t.Errorf("got %q", project.Masked)
	}
}

func TestSweepSparesWhatIsInUseOrRecent(t *testing.T) {
	s := open(t)
	live, err := NewScratch(s.ScratchPath())
	testkit.Check(t, err)
	orphan := filepath.Dir(testkit.Write(t, filepath.Join(s.ScratchPath(), "locked", "file"), ""))
	testkit.Check(t, os.Chmod(orphan, 0o500))
	running := logged(t, s, "running", "a")
	defer running.Close()
	for _, name := range []string{"old", "recent"} {
		testkit.Check(t, logged(t, s, name, "a").Close())
	}
	longAgo := time.Now().Add(-2 * keepEnded)
	for _, name := range []string{"old", "running"} {
		testkit.Check(t, os.Chtimes(filepath.Join(s.sandboxDir(name), eventsFile), longAgo, longAgo))
		testkit.Check(t, os.Chtimes(s.sandboxDir(name), longAgo, longAgo))
	}
	s.Sweep()
	for dir, kept := range map[string]bool{
		live.Dir: true, filepath.Dir(orphan): false,
		s.sandboxDir("running"): true, s.sandboxDir("recent"): true, s.sandboxDir("old"): false,
	} {
		if _, err := os.Stat(dir); (err == nil) != kept {
			t.Errorf("%s: kept should be %t: %v", dir, kept, err)
		}
	}
}

func TestAHeldFolderCanBeShelvedAndRemoved(t *testing.T) {
	s := open(t)
	work := s.WorkFolder(Active, "job")
	testkit.Check(t, cmp.Or(work.Create(), work.Write("work.json", new(Record)), work.Shelve(Waiting)))
	defer work.Unlock()
	if err := s.WorkFolder(Waiting, "job").Lock(); !errors.Is(err, ErrInUse) {
		t.Errorf("got %v", err)
	}
	folder := s.Folder("job")
	managed, err := folder.Manage()
	testkit.Check(t, err)
	defer managed.Close()
	testkit.Check(t, cmp.Or(folder.Remove(), work.Remove(true)))
}

func TestOnlyTheLastEventsAreKept(t *testing.T) {
	s := open(t)
	log := logged(t, s, "job")
	defer log.Close()
	const size = 64 << 10
	count, path := testkit.Rounds(70, 640)<<20/size, strings.Repeat("x", size)
	for i := range count {
		testkit.Check(t, log.Append(Event{Port: i, Path: path}))
	}
	reader, err := s.ReadEvents("job")
	testkit.Check(t, err)
	events, err := reader.Next()
	testkit.Check(t, err)
	if kept := len(events) * size; kept < 32<<20 || kept > 64<<20 {
		t.Errorf("%d MiB are kept", kept>>20)
	}
	for i, event := range events {
		if want := count - len(events) + i; event.Port != want {
			t.Fatalf("event %d is in the place of %d", event.Port, want)
		}
	}
}
