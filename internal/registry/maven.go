package registry

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// mavenSettings is the part of settings.xml that says where artifacts come from.
// It is read from the file, since Maven would download a plugin to print it.
type mavenSettings struct {
	XMLName  xml.Name          `xml:"settings"`
	Servers  []mavenServer     `xml:"servers>server"`
	Mirrors  []mavenRepository `xml:"mirrors>mirror"`
	Profiles []struct {
		ID           string            `xml:"id"`
		Active       bool              `xml:"activation>activeByDefault"`
		Repositories []mavenRepository `xml:"repositories>repository"`
		Plugins      []mavenRepository `xml:"pluginRepositories>pluginRepository"`
	} `xml:"profiles>profile"`
	ActiveProfiles []string `xml:"activeProfiles>activeProfile"`
}

type mavenServer struct {
	ID       string `xml:"id"`
	Username string `xml:"username"`
	Password string `xml:"password"`
}

type mavenRepository struct {
	ID       string `xml:"id"`
	URL      string `xml:"url"`
	MirrorOf string `xml:"mirrorOf,omitempty"`
}

func (m mavenRepository) mirrorsCentral() bool {
	ids := strings.Fields(strings.ReplaceAll(m.MirrorOf, ",", " "))
	return !slices.Contains(ids, "!central") &&
		slices.ContainsFunc(ids, func(id string) bool { return id == "central" || id == "*" || id == "external:*" })
}

func (l *learner) maven() {
	var settings mavenSettings
	if text := l.read(filepath.Join(l.Home, ".m2", "settings.xml")); text != "" && xml.Unmarshal([]byte(text), &settings) != nil {
		settings = mavenSettings{}
	}
	if !slices.ContainsFunc(settings.Mirrors, mavenRepository.mirrorsCentral) {
		l.allowPublic("repo.maven.apache.org", "repo1.maven.org")
	}
	lists := [][]mavenRepository{settings.Mirrors}
	for _, profile := range settings.Profiles {
		lists = append(lists, profile.Repositories, profile.Plugins)
	}
	// Servers that nothing is downloaded from are for deploying, and stay out.
	known := settings.Servers
	settings.Servers = nil
	for _, list := range lists {
		for i := range list {
			list[i].URL = withoutCredentials(mavenExpand(list[i].URL))
			l.allow(list[i].URL)
			if k := slices.IndexFunc(known, func(s mavenServer) bool { return s.ID == list[i].ID }); k >= 0 {
				password := l.standIn("maven", list[i].URL, mavenExpand(known[k].Password))
				settings.Servers = append(settings.Servers, mavenServer{list[i].ID, mavenExpand(known[k].Username), password})
				known = slices.Delete(known, k, k+1)
			}
		}
	}
	if len(slices.Concat(lists...)) == 0 {
		return
	}
	if text, err := xml.MarshalIndent(settings, "", "  "); err == nil {
		l.Files[".m2/settings.xml"] = append(text, '\n')
	}
}

func mavenExpand(text string) string {
	text = strings.TrimSpace(text)
	if name, found := strings.CutPrefix(text, "${env."); found && strings.HasSuffix(name, "}") {
		return os.Getenv(strings.TrimSuffix(name, "}"))
	}
	return text
}
